"""KubeRay is installed as it is published, then adopted, and run as a local process behind the sandbox's proxy."""

import json
import time

from interop.operators import (
    RAY_ACCOUNT,
    install_kuberay,
    kuberay_manifests,
    pods,
    ray_cluster,
    running_kuberay,
    wait_for_pods,
)
from support import SYSTEM_NS, becomes, eventually, nsgate, path

CONFIG = '{"version": 1, "scopes": []}'
CONTROLLERS = ("garbagecollector", "serviceaccount")


def test_an_installed_kuberay_is_adopted_follows_the_label_and_shows_in_status(cluster, tmp_path):
    def viewer():
        report = json.loads(cluster.cli("status", "-o", "json").stdout)
        return {**report["viewers"][0], "problems": [finding["problem"] for finding in report["problems"]]}

    def viewer_once_refused(request):
        row = viewer()
        return row if request in row["refused"] else None

    # Adopting confines KubeRay, and adopting the result again changes nothing.
    install_kuberay(cluster, without=())
    original = kuberay_manifests(cluster)
    started = time.monotonic()
    flags = "--scope=ray", "--selector=ray.io/enabled=true", f"--config-out={tmp_path / 'ray.yaml'}"
    adopted = nsgate("adopt", *flags, input=original)
    print(f"\nadopt took {time.monotonic() - started:.1f} s for {len(original) >> 10} KiB\n{adopted.stderr}")
    assert nsgate("adopt", *flags, input=adopted.stdout).stdout == adopted.stdout
    assert adopted.stderr.startswith("Confined") and "kuberay" in adopted.stderr.rpartition("profile")[2]

    # KubeRay keeps its cluster-wide rights until the adopted manifests are applied.
    cluster.apply(tmp_path / "ray.yaml")
    cluster.start("proxy")
    assert "secrets" in viewer()["clusterWide"]
    cluster.kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", input=adopted.stdout)

    # It then serves the labelled namespace, and the status shows a request that was refused elsewhere.
    inside, outside = (cluster.api.new_namespace() for _ in range(2))
    for ns in (inside, outside, "ray-system"):
        ray_cluster(cluster, ns, "ray")
    with running_kuberay(cluster):
        cluster.api.label(inside, **{"ray.io/enabled": "true"})
        wait_for_pods(cluster, inside, 3)
        wait_for_pods(cluster, "ray-system", 3)  # it keeps its own namespace
        assert pods(cluster, outside) == set()
        client = cluster.behind_proxy(cluster.client_for(RAY_ACCOUNT).token)
        statuses = [client.send("GET", path("secrets", ns)).status for ns in (inside, outside, SYSTEM_NS)]
        assert statuses == [200, 403, 403]
        found = eventually(lambda: viewer_once_refused(f"GET {path('secrets', outside)}"))
        assert (found["connected"], found["clusterWide"], found["problems"]) == (True, [], [])
        assert {"pods", "rayclusters.ray.io"} <= {*found["watches"]}
    becomes(lambda: viewer()["problems"], [f"scope ray: viewer {RAY_ACCOUNT} is not connected to the proxy"])
