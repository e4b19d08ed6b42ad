"""A proxy dies after the API server has stored KubeRay's head Pod, and before KubeRay has the answer."""

import signal

from informer import Informer
from interop.operators import (
    RAY_ACCOUNT,
    install_kuberay,
    pod_kubeconfig,
    pods,
    ray_cluster,
    running_kuberay,
    two_proxies,
    wait_for_pods,
)
from support import ROOT, eventually

CONFIG = ROOT / "examples/operators/kuberay.yaml"
CONTROLLERS = ("serviceaccount",)


def test_kuberay_does_not_create_the_pod_again_through_the_next_proxy(cluster):
    install_kuberay(cluster)
    namespace = cluster.api.new_namespace(**{"ray.io/enabled": "true"})
    with two_proxies(cluster) as (second, service):
        doomed = cluster._children[second].process
        service.backends = [service.second]

        def freeze_the_proxy(_review):
            """A webhook on Pods, which the API server calls while the proxy waits for the answer to the create."""
            if doomed.poll() is None:
                doomed.send_signal(signal.SIGSTOP)
            return {}

        with (
            running_kuberay(cluster, pod_kubeconfig(cluster, "ray", RAY_ACCOUNT, "ray", service.port)),
            cluster.other_webhook("mutating", namespace, freeze_the_proxy, "pods"),
            Informer(cluster.api, "pods") as witness,
        ):
            ray_cluster(cluster, namespace, "ray")
            eventually(lambda: pods(cluster, namespace))
            service.backends = [service.first]
            doomed.kill()
            wait_for_pods(cluster, namespace, 3)
            witness.agrees(lambda: cluster.api.items("pods"))
    created = [obj for obj in witness.cache.values() if obj["metadata"]["namespace"] == namespace]
    roles = sorted(pod["metadata"]["labels"]["ray.io/node-type"] for pod in created)
    assert roles == ["head", "worker", "worker"]
    assert "DELETED" not in [what for what, *_ in witness.log]
    assert cluster.metric("proxy", "nsgate_proxy_fenced_writes_total") > 0
