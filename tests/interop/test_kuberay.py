"""An unmodified KubeRay runs as a local process behind the proxy, with the config examples/operators/kuberay.yaml."""

import time

import pytest

from interop.operators import RAY_ACCOUNT, install_kuberay, pods, ray_cluster, running_kuberay, wait_for_pods
from support import RBAC, ROOT, SYSTEM_NS, becomes, eventually, path

CONFIG = ROOT / "examples/operators/kuberay.yaml"
CONTROLLERS = ("garbagecollector", "namespace", "serviceaccount")
LABEL = "ray.io/enabled"


@pytest.fixture(scope="module")
def operator(cluster):
    install_kuberay(cluster)
    with running_kuberay(cluster) as child:
        yield child


def test_it_starts_with_no_member_and_follows_the_label(cluster, operator):
    inside, outside = (cluster.api.new_namespace() for _ in range(2))
    for ns in (inside, outside):
        ray_cluster(cluster, ns, "ray")
    started = time.monotonic()
    cluster.api.label(inside, **{LABEL: "true"})
    wait_for_pods(cluster, inside, 3)
    print(f"\nKubeRay: from the label to all Pods in {time.monotonic() - started:.1f} s")
    assert pods(cluster, outside) == set()
    direct = cluster.client_for(RAY_ACCOUNT)
    for client in (direct, cluster.behind_proxy(direct.token)):
        statuses = [client.send("GET", path("secrets", ns)).status for ns in (inside, outside, SYSTEM_NS)]
        assert statuses == [200, 403, 403]
    assert direct.send("GET", path("secrets")).status == 403
    for process in ("keeper", "proxy"):
        assert not cluster.client_for(f"{SYSTEM_NS}/nsgate-{process}").may("list", "secrets", outside)


def test_autoscaling_needs_no_cluster_wide_list_of_roles(cluster, operator):
    ns = cluster.api.new_namespace(**{LABEL: "true"})
    ray_cluster(cluster, ns, "scaled", enableInTreeAutoscaling=True)
    wait_for_pods(cluster, ns, 3)
    assert cluster.api.get(f"roles.{RBAC}", ns, "scaled")
    assert not cluster.client_for(RAY_ACCOUNT).may("list", f"roles.{RBAC}")


def test_it_removes_its_finalizers_in_a_deleted_namespace_and_goes_on_serving_others(cluster, operator):
    ns = cluster.api.new_namespace(**{LABEL: "true"})
    spec = {"entrypoint": "true", "clusterSelector": {"ray.io/cluster": "absent"}}
    cluster.api.create("rayjobs.ray.io", ns, "job", apiVersion="ray.io/v1", kind="RayJob", spec=spec)
    eventually(lambda: cluster.api.get("rayjobs.ray.io", ns, "job")["metadata"].get("finalizers"))
    cluster.api.delete("namespaces", None, ns)
    becomes(lambda: cluster.api.get("namespaces", None, ns), None, 120)
    later = cluster.api.new_namespace(**{LABEL: "true"})
    ray_cluster(cluster, later, "ray")
    wait_for_pods(cluster, later, 3)
