"""The ReplicaSet and ReplicationController controllers of kube-controller-manager, behind the proxy's merged view.

They read the spec and the owner of a deleted Pod, so the proxy's DELETED events must carry the whole object.
"""

import pytest

from informer import join, pod_token
from support import RBAC, becomes, deployment_spec, eventually

CONFIG = """
version: 1
scopes:
  - name: apps
    namespaces: {selector: apps=yes}
    watch: namespaced
    resources: [pods, replicationcontrollers, replicasets.apps]
    grants: [{clusterRole: operator, serviceAccount: default/operator}]
    viewers: [default/operator]
"""
REPLICA_SETS = "replicasets.apps"
CONTROLLERS = ("serviceaccount",)


@pytest.fixture(scope="module")
def direct(cluster):
    rule = {"apiGroups": ["", "apps"], "resources": ["*"], "verbs": ["*"]}
    cluster.api.create(f"clusterroles.{RBAC}", None, "operator", rules=[rule])
    return cluster.new_account("operator")


@pytest.fixture(scope="module")
def manager(cluster, direct):
    """A kube-controller-manager that runs as the operator, behind the proxy."""
    kubeconfig = cluster._proxy_kubeconfig("apps", "default/operator")
    kubeconfig.with_suffix(".token").write_text(pod_token(cluster, "manager"))
    program = cluster._plane.binaries / "kube-controller-manager"
    flags = "--controllers=replicationcontroller,replicaset", "--secure-port=0", "--leader-elect=false"
    with cluster.running("manager", program, f"--kubeconfig={kubeconfig}", *flags) as child:
        yield child
        child.check()


def pods(cluster, namespace):
    return {pod["metadata"]["name"] for pod in cluster.api.items("pods", namespace)}


def test_the_replication_controller_goes_on_after_an_opt_out(cluster, direct, manager):
    leaving, staying = join(cluster, direct), join(cluster, direct)
    spec = {"replicas": 2, "template": deployment_spec()["template"]}
    cluster.api.create("replicationcontrollers", leaving, "web", spec=spec)
    becomes(lambda: len(pods(cluster, leaving)), 2)
    cluster.api.label(leaving, apps=None)
    becomes(lambda: direct.may("list", "pods", leaving), False)
    cluster.api.create("replicationcontrollers", staying, "web", spec=spec)
    becomes(lambda: len(pods(cluster, staying)), 2)
    assert len(pods(cluster, leaving)) == 2 and "panic" not in manager.stderr.read_text()


def test_pods_that_are_deleted_just_after_a_restart_of_the_api_server_are_replaced(cluster, direct, manager):
    spaces = [join(cluster, direct) for _ in range(6)]
    for namespace in spaces:
        cluster.api.create(REPLICA_SETS, namespace, "web", spec={**deployment_spec(), "replicas": 1})
    first = {namespace: eventually(lambda namespace=namespace: pods(cluster, namespace)) for namespace in spaces}
    # A controller that has yet to see the Pod that it made would wait five minutes for it, with or without a proxy.
    for namespace in spaces:
        becomes(lambda namespace=namespace: cluster.api.get(REPLICA_SETS, namespace, "web")["status"]["replicas"], 1)
    with cluster.api_server_down():
        pass
    for namespace, [name] in first.items():
        cluster.api.delete("pods", namespace, name)
    becomes(lambda: [len(pods(cluster, namespace) - first[namespace]) for namespace in spaces], [1] * 6)
