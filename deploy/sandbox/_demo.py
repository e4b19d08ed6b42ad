"""A short narrated run, in which every claim is checked."""

import json

from rich.console import Console

from nsgate.deploy.sandbox._child import Child
from nsgate.deploy.sandbox._exposure_tour import exposure_tour
from nsgate.deploy.sandbox._narrator import TAG, Narrator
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


class _Stage(Sandbox):
    """Leaves Deployments to the operator that the demo starts."""

    _controllers = ("garbagecollector", "namespace", "serviceaccount")


def demo(console: Console) -> None:
    console.print("Starting etcd, kube-apiserver, kube-controller-manager and nsgate on loopback ...")
    with _Stage() as sandbox:
        console.print('The scope "demo" takes ConfigMaps and Deployments in namespaces labelled nsgate.dev/demo=true.')
        show = Narrator(sandbox, console)
        tour(show)
        if (sandbox._plane.binaries / "kube-controller-manager").exists():
            proxy_tour(show)
        else:
            console.print("\nThe proxy's steps are left out: KUBEBUILDER_ASSETS has no kube-controller-manager.")
        exposure_tour(show)
    console.print("\nEvery step held. To try your own, run: nsgate sandbox", style="bold")


def tour(show: Narrator) -> None:
    show.step("Two namespaces, neither opted in")
    show.run("create namespace team-a")
    show.run("create namespace team-b")
    show.run("create configmap old -n team-a")
    show.confirm("the ConfigMap has no tag", not show.is_tagged("team-a", "old"))

    show.step("Opt in: the keeper tags what is already there")
    show.run("label namespace team-a nsgate.dev/demo=true")
    show.expect("the ConfigMap is tagged", lambda: show.is_tagged("team-a", "old"))
    show.run("get configmap old -n team-a --show-labels")
    show.expect_call("team-a", "old", "present")

    show.step("New objects are born tagged, by the webhook")
    reply = show.run("create configmap new -n team-a -o jsonpath={.metadata.labels}")
    show.confirm("the reply to the create already has the tag", TAG in reply)
    show.expect_call("team-a", "new", "present")

    show.step("A tag copied into another namespace is stripped")
    copy = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "copy", "labels": {TAG: "true"}}}
    reply = show.run("create -n team-b -f -", json.dumps(copy))
    show.confirm(
        "the copy has no tag, and its author was told", "Warning" in reply and not show.is_tagged("team-b", "copy")
    )

    show.step("Opt out: the tags go, the objects stay")
    show.run("label namespace team-a nsgate.dev/demo-")
    show.expect("both tags are gone", lambda: not any(show.is_tagged("team-a", name) for name in ("old", "new")))
    show.run("get configmaps -n team-a --show-labels")
    show.expect_call("team-a", "old", "left")
    show.expect_call("team-a", "new", "left")
    show.confirm("it never heard of team-b/copy", not show.states("team-b", "copy"))


def start_operator(sandbox: Sandbox, scope: str, service_account: str) -> Child:
    """Kubernetes' own deployment and replicaset controllers, unmodified, behind the proxy."""
    command = [
        str(sandbox._plane.binaries / "kube-controller-manager"),
        f"--kubeconfig={sandbox._proxy_kubeconfig(scope, service_account)}",
        "--controllers=deployment,replicaset",
        "--secure-port=0",
        "--leader-elect=false",
    ]
    sandbox._children["operator"] = Child("operator", command, sandbox._folder)
    return sandbox._children["operator"]


def proxy_tour(show: Narrator) -> None:
    sandbox = show.sandbox

    def pods(namespace: str) -> int:
        return len(sandbox.kubectl("get", "pods", "-n", namespace, "-o", "name").split())

    show.step("An operator that takes no selector: kube-controller-manager itself, behind the proxy")
    show.run("create serviceaccount operator")
    kinds = "deployments,deployments/status,replicasets,replicasets/status,pods,events"
    show.run(f"create clusterrole apps-operator --verb=get,create,update,patch,delete --resource={kinds}")
    sandbox.apply(_PROXY_CONFIG)
    sandbox.start("proxy")
    start_operator(sandbox, "apps", "default/operator")
    allowed = sandbox._kubectl("auth", "can-i", "list", "pods", "-A", "--as=system:serviceaccount:default:operator")
    show.confirm("it is running, with no right to list Pods", allowed.stdout.strip() == "no")

    show.step("It serves the namespace that is labelled, and no other")
    for namespace in ("team-a", "team-b"):
        show.run(f"create deployment web --image=none -n {namespace}")
    show.run("label namespace team-a nsgate.dev/apps=true")
    show.expect("team-a has its Pod", lambda: pods("team-a") == 1)
    show.confirm("team-b has none", pods("team-b") == 0)

    show.step("Move the label: the same process follows")
    show.run("label namespace team-a nsgate.dev/apps-")
    show.expect("its grant in team-a is gone", lambda: not sandbox.kubectl("get", "rolebindings", "-n", "team-a"))
    show.run("scale deployment web --replicas=3 -n team-a")
    show.run("label namespace team-b nsgate.dev/apps=true")
    show.expect("team-b has its Pod", lambda: pods("team-b") == 1)
    show.confirm("team-a was left as it was", pods("team-a") == 1)
