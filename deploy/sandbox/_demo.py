"""`nsgate demo`: three short narrated tours of one sandbox, which check every result that they announce."""

from rich.console import Console

from nsgate.deploy.sandbox._exposure_tour import exposure_tour
from nsgate.deploy.sandbox._narrator import Narrator
from nsgate.deploy.sandbox._proxy_tour import proxy_tour
from nsgate.deploy.sandbox._sandbox import Sandbox
from nsgate.deploy.sandbox._tagging_tour import tagging_tour


class _DemoSandbox(Sandbox):
    """A sandbox whose kube-controller-manager leaves Deployments to the operator that the demo starts."""

    _controllers = ("garbagecollector", "namespace", "serviceaccount")


def demo(console: Console) -> None:
    """Runs the three tours. The later ones use the first one's namespaces. A claim that fails raises a Problem."""
    console.print("Starting etcd, kube-apiserver, kube-controller-manager and nsgate on loopback ...")
    with _DemoSandbox() as sandbox:
        console.print('The scope "demo" takes ConfigMaps and Deployments in namespaces labelled nsgate.dev/demo=true.')
        narrator = Narrator(sandbox, console)
        tagging_tour(narrator)
        if (sandbox._plane.binaries / "kube-controller-manager").exists():
            proxy_tour(narrator)
        else:
            console.print("\nThe proxy's steps are left out: KUBEBUILDER_ASSETS has no kube-controller-manager.")
        exposure_tour(narrator)
    console.print("\nEvery step held. To try your own, run: nsgate sandbox", style="bold")
