"""The demo's second part: an unmodified operator behind the proxy serves only the namespace that is labelled."""

from nsgate.deploy.sandbox._child import Child
from nsgate.deploy.sandbox._narrator import Narrator
from nsgate.deploy.sandbox._sandbox import Sandbox

_PROXY_CONFIG = """
version: 1
scopes:
  - name: apps
    namespaces: {selector: nsgate.dev/apps=true}
    resources: [deployments.apps, replicasets.apps, pods]
    grants: [{clusterRole: apps-operator, serviceAccount: default/operator}]
    viewers: [default/operator]
"""


def start_operator(sandbox: Sandbox, scope: str, service_account: str) -> Child:
    """Starts Kubernetes' own deployment and replicaset controllers, unmodified, behind the proxy."""
    command = [
        str(sandbox._plane.binaries / "kube-controller-manager"),
        f"--kubeconfig={sandbox._proxy_kubeconfig(scope, service_account)}",
        "--controllers=deployment,replicaset",
        "--secure-port=0",
        "--leader-elect=false",
    ]
    sandbox._children["operator"] = Child("operator", command, sandbox._folder)
    return sandbox._children["operator"]


def proxy_tour(narrator: Narrator) -> None:
    sandbox = narrator.sandbox

    def count_pods(namespace: str) -> int:
        return len(sandbox.kubectl("get", "pods", "-n", namespace, "-o", "name").split())

    narrator.step("An operator that takes no selector: kube-controller-manager itself, behind the proxy")
    narrator.kubectl("create serviceaccount operator")
    kinds = "deployments,deployments/status,replicasets,replicasets/status,pods,events"
    narrator.kubectl(f"create clusterrole apps-operator --verb=get,create,update,patch,delete --resource={kinds}")
    sandbox.apply(_PROXY_CONFIG)
    sandbox.start("proxy")
    start_operator(sandbox, "apps", "default/operator")
    allowed = sandbox._kubectl("auth", "can-i", "list", "pods", "-A", "--as=system:serviceaccount:default:operator")
    narrator.confirm("it is running, with no right to list Pods", allowed.stdout.strip() == "no")

    narrator.step("It serves the namespace that is labelled, and no other")
    for namespace in ("team-a", "team-b"):
        narrator.kubectl(f"create deployment web --image=none -n {namespace}")
    narrator.kubectl("label namespace team-a nsgate.dev/apps=true")
    narrator.expect("team-a has its Pod", lambda: count_pods("team-a") == 1)
    narrator.confirm("team-b has none", count_pods("team-b") == 0)

    narrator.step("Move the label to team-b: the operator follows it, with no restart")
    narrator.kubectl("label namespace team-a nsgate.dev/apps-")
    narrator.expect("its grant in team-a is gone", lambda: not sandbox.kubectl("get", "rolebindings", "-n", "team-a"))
    narrator.kubectl("scale deployment web --replicas=3 -n team-a")
    narrator.kubectl("label namespace team-b nsgate.dev/apps=true")
    narrator.expect("team-b has its Pod", lambda: count_pods("team-b") == 1)
    narrator.confirm("team-a was left as it was", count_pods("team-a") == 1)
