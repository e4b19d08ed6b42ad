"""`nsgate release` with the proxy running: no Pod that had the namespace's objects sees them vanish."""

from informer import Informer, events, join, new_viewer
from support import becomes, deployment_spec, eventually, path

CONFIG = """
version: 1
scopes:
  - name: apps
    namespaces: {selector: apps=yes}
    resources: [{name: widgets.example.com, watch: namespaced}, gadgets.example.com]
    grants: [{clusterRole: operator, serviceAccount: default/operator}]
    viewers: [default/operator]
"""
WITHOUT = ("controller",)
KINDS = {"widgets.example.com": "Widget", "gadgets.example.com": "Gadget"}


def operator_pod(cluster):
    """A client with the token of the Deployment's one Pod."""
    [pod] = eventually(lambda: cluster.api.items("pods", "default"))
    bound = "--bound-object-kind=Pod", f"--bound-object-name={pod['metadata']['name']}"
    return cluster.behind_proxy(cluster.kubectl("create", "token", "operator", *bound).strip())


def test_the_old_pod_is_told_nothing_more_and_the_new_one_starts_without_the_namespace(cluster):
    for kind in KINDS.values():
        cluster.install_crd(kind)
    direct = new_viewer(cluster, ["secrets", "widgets", "gadgets"])
    spec = {**deployment_spec(serviceAccountName="operator"), "replicas": 1}
    cluster.api.create("deployments.apps", "default", "operator", spec=spec)
    leaving, staying = join(cluster, direct), join(cluster, direct)
    for resource, kind in KINDS.items():
        for namespace in (leaving, staying):
            cluster.api.create(resource, namespace, "x", apiVersion="example.com/v1", kind=kind)

    # The namespace opts out and is released, while the old Pod watches both kinds.
    old = operator_pod(cluster)
    watches = [old.stream(f"{path(resource)}?watch=1") for resource in KINDS]
    cluster.api.label(leaving, apps=None)
    eventually(lambda: (entry := cluster.status().draining("apps").get(leaving)) and entry.holds_objects)
    released = cluster.cli("release", "apps", leaving)
    assert released.returncode == 0, released.stderr

    # The old Pod's watches end with no DELETED event, and it cannot list again.
    for watch, resource in zip(watches, KINDS, strict=True):
        sent = list(events(watch))
        assert [event["type"] for event in sent] == ["ADDED", "ADDED", "ERROR"]
        assert "nsgate release" in sent[-1]["object"]["message"]
        assert old.send("GET", path(resource)).status in (401, 503)

    # The Pod that replaces it sees only the namespace that stays.
    new = operator_pod(cluster)
    for resource in KINDS:
        with Informer(new, resource) as informer:
            assert list(informer.cache) == [(staying, "x")]
    becomes(lambda: direct.may("list", "secrets", leaving), False)
