"""One controller and two real control planes."""

import asyncio
import json
import sys
from contextlib import suppress

import pytest
import yaml

from nsgate.controller import Controller
from support import SYSTEM_NS, QuickCluster, becomes, eventually, nsgate, unique

CONFIG = """
version: 1
scopes: [{name: a, namespaces: {selector: a=yes}, resources: [configmaps]}]
clusters: {enabled: true, sources: [multicluster-runtime, cluster-api, argocd], namespaces: {argocd: [default]}}
"""
CONTROLLERS = ("serviceaccount",)
WITHOUT = ["webhook", "keeper"]
TAG = {"scope.nsgate.dev/a": "true"}
LEASES = "leases.coordination.k8s.io"


class Bare(QuickCluster):
    def _install(self):
        self.kubectl(
            "apply", "-f", "-", input=nsgate("manifests", "-f", "-", "--remote", "-n", "fleet", input=CONFIG).stdout
        )


@pytest.fixture(scope="module")
def remote():
    """No nsgate install: only what `manifests --remote` renders, in a namespace of another name."""
    with Bare() as running:
        running.file = running.kubeconfig_for("fleet/nsgate-remote")
        yield running


def member(cluster, labels=None):
    ns = cluster.api.new_namespace(a="yes")
    cluster.api.create("configmaps", ns, "c", labels)
    return ns


def store(cluster, name, text):
    cluster.api.create("secrets", SYSTEM_NS, name, {"nsgate.dev/cluster": "true"}, stringData={"kubeconfig": text})


def series(cluster, process="controller"):
    return {
        line.rpartition(" ")[0]
        for line in cluster.health(process, "/metrics").data.decode().splitlines()
        if line[0] != "#"
    }


def has_reason(cluster, name, reason):
    eventually(lambda: f'nsgate_cluster_up{{cluster="{name}",reason="{reason}"}}' in series(cluster))


def remove(cluster, *names, namespace=SYSTEM_NS):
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

    remote.api.delete("serviceaccounts", "fleet", "nsgate-remote")  # which voids its token
    remote._install()
    remote.file = remote.kubeconfig_for("fleet/nsgate-remote")
    assert cluster.cli("cluster", "add", "east", "--from", remote.file).stdout.startswith("Updated")
    eventually(lambda: "reconnected with new credentials" in cluster.logs("controller"))
    remote.api.label(later, a=None)
    becomes(lambda: cluster.states(later, "c"), ["present", "left"])

    cluster.api.patch("secrets", SYSTEM_NS, "east", stringData={"kubeconfig": "broken"})
    has_reason(cluster, "east", "invalid")
    assert "not one YAML mapping" in json.loads(cluster.cli("cluster", "list", "-o", "json").stdout)[0]["problem"]
    remote.api.create("configmaps", ns, "d")
    becomes(lambda: cluster.states(ns, "d"), ["present"])
    assert cluster.cli("cluster", "remove", "east").returncode == 0
    becomes(lambda: cluster.states(ns, "c"), ["present", "left"])
    remove(cluster)


def test_an_outage_there_disturbs_nothing_locally_and_is_caught_up(cluster, remote):
    ns = member(remote)
    store(cluster, "east", remote.file.read_text())
    becomes(lambda: cluster.states(ns, "c"), ["present"])
    with remote.api_server_down():
        has_reason(cluster, "east", "unreachable")
        system_ns = member(cluster, TAG)
        becomes(lambda: cluster.states(system_ns, "c", cluster="local"), ["present"])
        assert cluster.health("controller", "/readyz").status == 200
    remote.api.create("configmaps", ns, "after")
    becomes(lambda: [cluster.states(ns, name) for name in ("c", "after")], [["present"]] * 2)
    has_reason(cluster, "east", "ok")
    remove(cluster, "east")


def test_fifty_cycles_leave_tasks_sockets_files_and_series_where_they_began(cluster, remote):
    ns = member(remote)

    def footprint():
        counts = [cluster.metric("controller", name) for name in ("nsgate_tasks", "nsgate_watches", "process_open_fds")]
        return counts, series(cluster), set(cluster._folder.glob("tmp*"))

    before = footprint()
    for cycle in range(50):
        store(cluster, name := f"cycle-{cycle}", remote.file.read_text())
        becomes(lambda name=name: cluster.states(ns, "c", cluster=name), ["present"])
        remove(cluster, name)
    eventually(lambda: all(now <= then for now, then in zip(footprint()[0], before[0], strict=True)))
    assert footprint()[1:] == before[1:]


def test_of_two_replicas_exactly_one_serves_each_cluster(cluster, remote):
    ns = member(remote)
    with cluster.replica("controller") as second:
        store(cluster, "east", remote.file.read_text())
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
    ns, text, name = member(remote, TAG), remote.file.read_text(), unique("west")
    remote.api.create("configmaps", ns, "untagged")
    parsed = yaml.safe_load(text)
    where, token = parsed["clusters"][0]["cluster"], parsed["users"][0]["user"]["token"]
    argo = {"bearerToken": token, "tlsClientConfig": {"insecure": False, "caData": where["certificate-authority-data"]}}
    secret, given, body = {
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
            {"stringData": {"name": name, "server": where["server"], "config": json.dumps(argo), "namespaces": ns}},
        ),
        "tagged": (
            name,
            {"nsgate.dev/cluster": "true"},
            {"stringData": {"kubeconfig": text}, "meta": {"annotations": {"nsgate.dev/watch": "tagged"}}},
        ),
    }[source]
    if source == "argocd":  # it names no context namespace, so the Lease falls to "default"
        remote.kubectl(
            "apply", "-f", "-", input=nsgate("manifests", "-f", "-", "--remote", "-n", "default", input=CONFIG).stdout
        )
        argo["bearerToken"] = remote.client_for("default/nsgate-remote").token
        body["stringData"]["config"] = json.dumps(argo)
    home = "default" if source == "argocd" else SYSTEM_NS
    cluster.api.create("secrets", home, secret, given, **body)
    becomes(
        lambda: {call["name"] for call in cluster.calls(ns) if call["cluster"] == name},
        {"c"} if source == "tagged" else {"c", "untagged"},
    )
    if source == "argocd":
        assert {call["namespace"] for call in cluster.calls() if call["cluster"] == name} == {ns}
    remove(cluster, secret, namespace=home)
    remote._install()


async def test_a_program_adds_clusters_before_and_after_start(cluster, remote, tmp_path):
    ns, controller, seen = member(remote), Controller(scope="a"), []
    parsed = yaml.safe_load(remote.file.read_text())
    credential = json.dumps({"status": parsed["users"][0]["user"]})
    parsed["users"][0]["user"] = {"exec": {"command": sys.executable, "args": ["-c", f"print({credential!r})"]}}

    @controller.reconcile("configmaps")
    async def present(obj, ctx):
        seen.extend([(ctx.cluster, "present")] * (ctx.key.namespace == ns))

    @controller.gone("configmaps")
    async def gone(key, why, ctx):
        seen.extend([(key.cluster, why)] * (key.namespace == ns))

    await controller.add_cluster("before", remote.file)
    system_ns = cluster.kubeconfig_for(f"{SYSTEM_NS}/nsgate-controller")
    task = asyncio.create_task(controller.serve(kubeconfig=str(system_ns), allow_exec=[sys.executable]))
    try:
        await asyncio.to_thread(eventually, lambda: seen)
        await controller.remove_cluster("before")
        assert seen == [("before", "present"), ("before", "left")]
        await controller.add_cluster("after", parsed)
        await asyncio.to_thread(eventually, lambda: ("after", "present") in seen)
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
