"""A controller that serves other clusters, with two real control planes.

The controller runs in `cluster`, with no handlers, and prints its calls. It learns of `remote` from Secrets.
"""

import asyncio
import json
import sys
from contextlib import suppress

import pytest
import yaml

from nsgate.controller import Controller
from support import SYSTEM_NS, QuickCluster, becomes, eventually, nsgate, unique, until

CONFIG = """
version: 1
scopes: [{name: a, namespaces: {selector: a=yes}, resources: [configmaps]}]
clusters: {enabled: true, sources: [multicluster-runtime, cluster-api, argocd], namespaces: {argocd: [default]}}
"""
CONTROLLERS = ("serviceaccount",)
WITHOUT = ["webhook", "keeper"]
TAG = {"scope.nsgate.dev/a": "true"}
LEASES = "leases.coordination.k8s.io"


class RemoteCluster(QuickCluster):
    """A cluster with no nsgate install. It has only what `manifests --remote` renders."""

    def _install(self, namespace="fleet"):
        manifests = nsgate("manifests", "-f", "-", "--remote", "-n", namespace, input=CONFIG).stdout
        self.kubectl("apply", "-f", "-", input=manifests)


@pytest.fixture(scope="module")
def remote():
    """The other cluster. Its `file` is the kubeconfig by which the controller reaches it."""
    with RemoteCluster() as running:
        running.file = running.kubeconfig_for("fleet/nsgate-remote")
        yield running


def member(cluster, labels=None):
    """Creates a member namespace that holds the ConfigMap "c" with these labels."""
    ns = cluster.api.new_namespace(a="yes")
    cluster.api.create("configmaps", ns, "c", labels)
    return ns


def add_cluster_secret(cluster, name, text):
    cluster.api.create("secrets", SYSTEM_NS, name, {"nsgate.dev/cluster": "true"}, stringData={"kubeconfig": text})


def series(cluster, process="controller"):
    """The name and labels of each time series that a process exports."""
    lines = cluster.health(process, "/metrics").data.decode().splitlines()
    return {line.rpartition(" ")[0] for line in lines if line[0] != "#"}


def wait_for_reason(cluster, name, reason):
    eventually(lambda: f'nsgate_cluster_up{{cluster="{name}",reason="{reason}"}}' in series(cluster))


def remove(cluster, *names, namespace=SYSTEM_NS):
    """Deletes these Secrets, and waits until the controller has no remote cluster left."""
    for name in names:
        cluster.api.delete("secrets", namespace, name)
    eventually(lambda: not any(line.startswith("nsgate_cluster_") for line in series(cluster)))


def test_a_cluster_is_added_followed_rotated_and_removed_with_no_restart(cluster, remote):
    ns, later = member(remote), remote.api.new_namespace()
    remote.api.create("configmaps", later, "c")
    assert cluster.cli("cluster", "add", "east", "--from", remote.file).stdout.startswith("Added cluster east")
    becomes(lambda: cluster.states(ns, "c", cluster="east"), ["present"])
    assert [lease["metadata"]["name"] for lease in remote.api.items(LEASES, "fleet")] == ["nsgate-controller.remote"]
    remote.api.label(later, a="yes")
    becomes(lambda: cluster.states(later, "c"), ["present"])

    # Rotate the credentials.
    remote.api.delete("serviceaccounts", "fleet", "nsgate-remote")  # which voids its token
    remote._install()
    remote.file = remote.kubeconfig_for("fleet/nsgate-remote")
    assert cluster.cli("cluster", "add", "east", "--from", remote.file).stdout.startswith("Updated")
    eventually(lambda: "reconnected with new credentials" in cluster.logs("controller"))
    remote.api.label(later, a=None)
    becomes(lambda: cluster.states(later, "c"), ["present", "left"])

    # A broken Secret is reported, and the cluster is still served.
    cluster.api.patch("secrets", SYSTEM_NS, "east", stringData={"kubeconfig": "broken"})
    wait_for_reason(cluster, "east", "invalid")
    assert "not one YAML mapping" in json.loads(cluster.cli("cluster", "list", "-o", "json").stdout)[0]["problem"]
    remote.api.create("configmaps", ns, "d")
    becomes(lambda: cluster.states(ns, "d"), ["present"])

    # Remove the cluster.
    assert cluster.cli("cluster", "remove", "east").returncode == 0
    becomes(lambda: cluster.states(ns, "c"), ["present", "left"])
    remove(cluster)


def test_an_outage_there_disturbs_nothing_locally_and_is_caught_up(cluster, remote):
    ns = member(remote)
    add_cluster_secret(cluster, "east", remote.file.read_text())
    becomes(lambda: cluster.states(ns, "c"), ["present"])
    with remote.api_server_down():
        wait_for_reason(cluster, "east", "unreachable")
        local_ns = member(cluster, TAG)
        becomes(lambda: cluster.states(local_ns, "c", cluster="local"), ["present"])
        assert cluster.health("controller", "/readyz").status == 200
    remote.api.create("configmaps", ns, "after")
    becomes(lambda: [cluster.states(ns, name) for name in ("c", "after")], [["present"]] * 2)
    wait_for_reason(cluster, "east", "ok")
    remove(cluster, "east")


def test_twenty_cycles_leave_tasks_sockets_files_and_series_where_they_began(cluster, remote):
    ns = member(remote)

    def footprint():
        counts = [cluster.metric("controller", name) for name in ("nsgate_tasks", "nsgate_watches", "process_open_fds")]
        return counts, series(cluster), set(cluster._folder.glob("tmp*"))

    before = footprint()
    for cycle in range(20):
        name = f"cycle-{cycle}"
        add_cluster_secret(cluster, name, remote.file.read_text())
        becomes(lambda name=name: cluster.states(ns, "c", cluster=name), ["present"])
        remove(cluster, name)
    eventually(lambda: all(now <= then for now, then in zip(footprint()[0], before[0], strict=True)))
    assert footprint()[1:] == before[1:]


def test_of_two_replicas_exactly_one_serves_each_cluster(cluster, remote):
    ns = member(remote)
    with cluster.replica("controller") as second:
        add_cluster_secret(cluster, "east", remote.file.read_text())
        both = ("controller", second)
        eventually(
            lambda: all('{cluster="east",reason="ok"}' in " ".join(series(cluster, replica)) for replica in both)
        )
        eventually(lambda: any(cluster.calls(ns, replica) for replica in both))
        [leader] = [replica for replica in both if cluster.metric(replica, "nsgate_cluster_leading")]
        [other] = set(both) - {leader}
        assert cluster.calls(ns, other) == []
        cluster.stop(leader)
        becomes(lambda: cluster.states(ns, "c", other), ["present"])
    if leader == "controller":
        cluster.start("controller")
    remove(cluster, "east")


@pytest.mark.parametrize("source", ["multicluster-runtime", "cluster-api", "argocd", "tagged"])
def test_other_projects_secrets_and_tags_serve_too(cluster, remote, source):
    ns = member(remote, TAG)
    text = remote.file.read_text()
    name = unique("west")
    remote.api.create("configmaps", ns, "untagged")
    parsed = yaml.safe_load(text)
    endpoint = parsed["clusters"][0]["cluster"]
    token = parsed["users"][0]["user"]["token"]
    tls = {"insecure": False, "caData": endpoint["certificate-authority-data"]}
    argo = {"bearerToken": token, "tlsClientConfig": tls}
    secret, secret_labels, body = {
        "multicluster-runtime": (
            name,
            {"sigs.k8s.io/multicluster-runtime-kubeconfig": "true"},
            {"stringData": {"kubeconfig": text}},
        ),
        "cluster-api": (
            f"{name}-kubeconfig",
            {"cluster.x-k8s.io/cluster-name": name},
            {"stringData": {"value": text}, "type": "cluster.x-k8s.io/secret"},
        ),
        "argocd": (
            "cluster-1",
            {"argocd.argoproj.io/secret-type": "cluster"},
            {"stringData": {"name": name, "server": endpoint["server"], "config": json.dumps(argo), "namespaces": ns}},
        ),
        "tagged": (
            name,
            {"nsgate.dev/cluster": "true"},
            {"stringData": {"kubeconfig": text}, "meta": {"annotations": {"nsgate.dev/watch": "tagged"}}},
        ),
    }[source]
    if source == "argocd":  # it names no context namespace, so the Lease falls to "default"
        remote._install("default")
        argo["bearerToken"] = remote.client_for("default/nsgate-remote").token
        body["stringData"]["config"] = json.dumps(argo)
    home = "default" if source == "argocd" else SYSTEM_NS
    cluster.api.create("secrets", home, secret, secret_labels, **body)
    becomes(
        lambda: {call["name"] for call in cluster.calls(ns) if call["cluster"] == name},
        {"c"} if source == "tagged" else {"c", "untagged"},
    )
    if source == "argocd":
        assert {call["namespace"] for call in cluster.calls() if call["cluster"] == name} == {ns}
    remove(cluster, secret, namespace=home)
    remote._install()


async def test_a_program_adds_clusters_before_and_after_start(cluster, remote, tmp_path):
    ns = member(remote)
    controller = Controller(scope="a")
    seen = []
    parsed = yaml.safe_load(remote.file.read_text())
    credential = json.dumps({"status": parsed["users"][0]["user"]})
    parsed["users"][0]["user"] = {"exec": {"command": sys.executable, "args": ["-c", f"print({credential!r})"]}}

    @controller.reconcile("configmaps")
    async def present(obj, ctx):
        if ctx.key.namespace == ns:
            seen.append((ctx.cluster, "present"))

    @controller.gone("configmaps")
    async def gone(key, why, ctx):
        if key.namespace == ns:
            seen.append((key.cluster, why))

    await controller.add_cluster("before", remote.file)
    kubeconfig = cluster.kubeconfig_for(f"{SYSTEM_NS}/nsgate-controller")
    task = asyncio.create_task(controller.serve(kubeconfig=str(kubeconfig), allow_exec=[sys.executable]))
    try:
        await until(lambda: seen)
        await controller.remove_cluster("before")
        assert seen == [("before", "present"), ("before", "left")]
        await controller.add_cluster("after", parsed)
        await until(lambda: ("after", "present") in seen)
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
