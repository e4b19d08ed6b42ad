"""The commands that delete, such as prune and uninstall, on a real API server.

The tests check what the commands show before they ask, which cluster they act on, and that their steps survive
other writers.
"""

import os
import pty
import subprocess
import sys
from contextlib import contextmanager

from nsgate.admin.reading.installed import open_install
from nsgate.admin.reading.pods import running_pods
from nsgate.admin.removal.finalizers import plan_finalizer_removal
from nsgate.admin.removal.grants import plan_revoke
from nsgate.admin.removal.tags import plan_untag
from nsgate.core.base.yamlio import dump_yaml
from nsgate.core.kube.client.connect import connect
from nsgate.core.kube.client.kubeconfig import Context
from nsgate.core.model.install import GRANT_FINALIZER, GRANTED_IN_LABEL
from nsgate.core.model.tags import Tag
from support import RBAC, SYSTEM_NS, clean_env, eventually, labels, nsgate, pod_spec, scope_config

CONFIG = scope_config(resources=["configmaps", "services", "serviceaccounts"])
WITHOUT = ["controller"]
BINDINGS = f"rolebindings.{RBAC}"


@contextmanager
def asked(cluster, *args):
    """Runs a command up to its question, and says yes when the block ends. The process's output is in `said`."""
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "nsgate.cli", *args, f"--kubeconfig={cluster.kubeconfig}"]
    with subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        child.said = b""
        while b"Go ahead?" not in child.said:
            more = child.stdout.read1()
            assert more, child.said
            child.said += more
        yield child
        os.write(ours, b"y\n")
        child.said += child.stdout.read()
    os.close(ours)
    os.close(theirs)


def test_prune_does_nothing_that_it_did_not_show(cluster):
    ns = cluster.api.new_namespace(a="on")
    for resource in ("configmaps", "serviceaccounts"):
        cluster.api.create(resource, ns, "x")
    eventually(lambda: len(cluster.status().tags()) == 3)

    def tagged():
        return [bool(cluster.api.labels(resource, ns, "x")) for resource in ("configmaps", "serviceaccounts")]

    # While prune waits for the answer, a new config gives it more to remove than it showed.
    cluster.apply(scope_config(resources=["services", "serviceaccounts"]))
    with asked(cluster, "prune") as prune:
        assert f'On context "sandbox" at {cluster.api.url}:'.encode() in prune.said
        cluster.apply(scope_config(resources=["services"]))
    assert (prune.returncode, b"nothing was changed" in prune.said, tagged()) == (1, True, [True, True])

    # This time, the new config leaves it less to remove than it showed.
    with asked(cluster, "prune") as prune:
        cluster.apply(scope_config(resources=["services", "serviceaccounts"]))
    assert (prune.returncode, tagged()) == (0, [False, True])


def test_with_several_kubeconfigs_the_first_is_current_and_any_can_be_added(cluster, tmp_path):
    other = Context("NAME", {"server": "https://127.0.0.2"}, {"token": "t"}, "NAME")
    (file := tmp_path / "other").write_text(dump_yaml(other.document()).replace("NAME", "1.34"))
    env = clean_env(KUBECONFIG=f"{cluster.kubeconfig}:{file}")
    assert cluster.api.url in nsgate("uninstall", "--dry-run", env=env).stdout
    added = nsgate("cluster", "add", "far", "--context=1.34", env=env)
    assert "Added cluster far, at https://127.0.0.2" in added.stdout
    assert cluster.api.get("secrets", SYSTEM_NS, "far")
    assert cluster.api.url in nsgate("cluster", "remove", "far", env=env).stdout


async def test_a_step_goes_on_when_others_write_to_what_it_has_listed(cluster):
    """Before each first patch of an object, another writer edits it, or deletes it if it is named "doomed"."""
    ns = cluster.api.new_namespace()
    held = {"finalizers": ["example.com/held"]}
    cluster.api.create("configmaps", ns, "tagged", meta={"labels": {"example.com/tag": "true"}})
    cluster.api.create("configmaps", ns, "parent", meta=held)
    cluster.api.create("configmaps", ns, "doomed", meta=held)
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": "view"}
    grant = {"finalizers": [GRANT_FINALIZER], "labels": {GRANTED_IN_LABEL: ns}}
    cluster.api.create(BINDINGS, ns, "nsgate:old:view:ops:operator", meta=grant, roleRef=role)
    cluster.api.create(BINDINGS, "default", "nsgate:old:view:ops:operator", meta=grant, roleRef=role)  # a copy
    overtaken = []

    def overtake(path):
        overtaken.append(path)
        cluster.api.call("PATCH", path, {"metadata": {"annotations": {"edited": "meanwhile"}}})
        if path.endswith("/doomed"):
            cluster.api.call("PATCH", path, {"metadata": {"finalizers": None}})
            cluster.api.call("DELETE", path)

    async with (
        connect("test", str(cluster.kubeconfig), SYSTEM_NS) as (api, _),
        open_install(api, SYSTEM_NS) as installed,
    ):
        call = api.call

        async def overtaken_call(method, path, **options):
            if method == "PATCH" and path not in overtaken:
                overtake(path)
            return await call(method, path, **options)

        api.call = overtaken_call
        steps = [
            *await plan_revoke(api),
            await plan_finalizer_removal(installed, "configmaps", "example.com/held", drop_record=False),
            await plan_untag(installed, "configmaps", Tag(key="example.com/tag", value="true"), drop_record=False),
        ]
        for step in steps:
            await step.run(lambda: None)
    assert len(overtaken) == 5
    assert cluster.api.items(BINDINGS, ns) == []
    assert "finalizers" not in cluster.api.items(BINDINGS, "default")[0]["metadata"]
    assert "finalizers" not in cluster.api.get("configmaps", ns, "parent")["metadata"]
    assert labels(cluster.api.get("configmaps", ns, "tagged")) == {}


async def test_a_pod_that_has_ended_is_not_among_those_to_replace(cluster):
    ns = cluster.api.new_namespace()
    cluster.api.create("serviceaccounts", ns, "operator")
    for phase in ("Pending", "Running", "Succeeded", "Failed"):
        cluster.api.create("pods", ns, phase.lower(), spec={**pod_spec(), "serviceAccountName": "operator"})
        cluster.api.call("PATCH", f"/api/v1/namespaces/{ns}/pods/{phase.lower()}/status", {"status": {"phase": phase}})
    async with (
        connect("test", str(cluster.kubeconfig), SYSTEM_NS) as (api, _),
        open_install(api, SYSTEM_NS) as installed,
    ):
        assert [pod.metadata.name for pod in await running_pods(installed, f"{ns}/operator")] == ["pending", "running"]
