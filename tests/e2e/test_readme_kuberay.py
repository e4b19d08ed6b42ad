"""KubeRay, adopted by the README's commands, and sharded by those of docs/guides/shard-an-operator.md."""

import json

import pytest
import yaml

from e2e import manual
from e2e.operators import kuberay
from e2e.user import TIMEOUT, until
from support import SYSTEM_NS

LABEL = "ray.io/enabled=true"
ACCOUNT = "ray-system/kuberay-operator"
AS_OPERATOR = "--as=system:serviceaccount:ray-system:kuberay-operator"
CHART = "{apiVersion: v2, name: kuberay-operator, version: 1.7.0}"


@pytest.fixture(scope="module")
def manifests(kube):
    """KubeRay's own manifests. The cluster has the images that they and a RayCluster name."""
    kube.load_image(kuberay.operator_image())
    kube.load_image(kuberay.ray_image())
    return kuberay.default_manifests(kube)


def remove_kuberay_afterwards(user):
    user.delete_afterwards("-f", user.folder / "ray.yaml")
    user.delete_namespace_afterwards("ray-system")


def create_ray_cluster(kube, namespace, name="ray", workers=1):
    kube.kubectl("apply", "-n", namespace, "-f", "-", input=kuberay.ray_cluster(name, workers))


def wait_until_ready(kube, namespace, name="ray"):
    kube.kubectl("wait", f"raycluster/{name}", "-n", namespace, "--for=jsonpath={.status.state}=ready", TIMEOUT)


def ray_pods(kube, *place):
    return {pod["metadata"]["uid"] for pod in kube.items("pods", *place, "--selector=ray.io/is-ray-node=yes")}


def restarts(kube):
    """How often the container of each of KubeRay's Pods has restarted."""
    pods = kube.items("pods", "-n", "ray-system", "--selector=!ray.io/is-ray-node")
    return {pod["metadata"]["name"]: pod["status"]["containerStatuses"][0]["restartCount"] for pod in pods}


def can_read_secrets(kube, namespace):
    return kube.kubectl("auth", "can-i", "get", "secrets", "-n", namespace, AS_OPERATOR, check=False) == "yes\n"


def follow(user, script):
    """Types a script's commands, and returns each one's result. `nsgate status` is repeated until the Pods run."""
    printed = {}
    for command in manual.commands(script):
        if command == "nsgate status":
            until(lambda: user.type("nsgate status", check=False).stdout.splitlines()[-1:], ["No problems found."])
        printed[command] = user.type(command)
        if command == "kubectl create namespace ray-system":
            remove_kuberay_afterwards(user)
    return printed


def test_the_readme_adopts_kuberay(kube, user, manifests):
    # The Helm repository "kuberay" is out of reach. Helm prefers a local folder with the chart's name, so make one.
    chart = user.folder / "kuberay/kuberay-operator"
    (chart / "templates").mkdir(parents=True)
    (chart / "Chart.yaml").write_text(CHART)
    (chart / "manifests.yaml").write_text(manifests)
    (chart / "templates/all.yaml").write_text('{{ .Files.Get "manifests.yaml" }}')
    user.create_namespace("team-a")
    user.create_namespace("team-b")
    printed = follow(user, manual.block("README.md", "sh", "nsgate adopt"))
    assert next(iter(printed.values())).stderr.startswith("Confined")
    first_pods = restarts(kube)

    # "KubeRay now serves team-a and its own namespace, and can read no Secret elsewhere."
    for namespace in ("team-b", "team-a", "ray-system"):
        create_ray_cluster(kube, namespace)
    wait_until_ready(kube, "team-a")
    wait_until_ready(kube, "ray-system")
    assert ray_pods(kube, "-n", "team-b") == set()
    readable = [name for name in ("team-a", "team-b", "default", SYSTEM_NS) if can_read_secrets(kube, name)]
    assert readable == ["team-a"]
    [viewer] = user.status()["viewers"]
    assert (viewer["viewer"], viewer["connected"], viewer["clusterWide"]) == (ACCOUNT, True, [])
    assert {"pods", "rayclusters.ray.io"} <= set(viewer["watches"])

    # "nsgate plan names the namespaces that hold KubeRay's objects and are not members yet."
    plan = user.type("nsgate plan")
    assert "team-b" in plan.stdout + plan.stderr

    # "If team-a loses the label, it stays served until its RayClusters are deleted."
    pods_before = ray_pods(kube, "-n", "team-a")
    kube.kubectl("label", "namespace", "team-a", "ray.io/enabled-")
    until(lambda: [drain["namespace"] for drain in user.status()["draining"]], ["team-a"])
    kube.kubectl("label", "namespace", "team-b", LABEL)
    wait_until_ready(kube, "team-b")
    assert ray_pods(kube, "-n", "team-a") == pods_before
    assert can_read_secrets(kube, "team-a")
    kube.kubectl("delete", "raycluster/ray", "-n", "team-a")
    until(lambda: can_read_secrets(kube, "team-a"), False)

    assert restarts(kube) == first_pods == dict.fromkeys(first_pods, 0)
    user.assert_healthy("keeper", "proxy")

    # `nsgate status` reports an operator that has stopped.
    kube.kubectl("scale", "deployment/kuberay-operator", "-n", "ray-system", "--replicas=0")
    problem = f"scope ray: viewer {ACCOUNT} is not connected to the proxy"
    until(lambda: [finding["problem"] for finding in user.status()["problems"]], [problem])


def settled_shares(user, replicas, namespaces):
    """Waits until `replicas` live Pods hold these namespaces, with no move under way. Returns each Pod's share."""
    shares = {}

    def summary():
        report = user.status()
        shares.clear()
        shares.update({row["replica"]: set(row["namespaces"]) & set(namespaces) for row in report["replicas"]})
        alive = [row["alive"] for row in report["replicas"]]
        return alive, sorted(name for share in shares.values() for name in share), report["moves"]

    until(summary, ([True] * replicas, sorted(namespaces), []))
    return shares


def assert_each_replica_works_on_its_share(kube, shares, name):
    """Gives two namespaces of each share a RayCluster `name`, and reads in the logs which replica worked on each."""
    samples = {replica: sorted(share)[:2] for replica, share in shares.items()}
    namespaces = [namespace for sample in samples.values() for namespace in sample]
    for namespace in namespaces:
        create_ray_cluster(kube, namespace, name, workers=0)  # a worker requests CPU, which a small node runs out of
    for namespace in namespaces:
        wait_until_ready(kube, namespace, name)
    for replica, sample in samples.items():
        lines = kube.kubectl("logs", "-n", "ray-system", replica).splitlines()
        logged = [json.loads(line).get("RayCluster", {}) for line in lines if line.startswith("{")]
        assert {cluster["namespace"] for cluster in logged if cluster.get("name") == name} == set(sample)


def start_canary(kube):
    """A second Deployment under the same ServiceAccount, with a Pod label of its own."""
    spec = kube.get("deployment/kuberay-operator", "-n", "ray-system")["spec"]
    spec["replicas"] = 1
    spec["selector"]["matchLabels"]["track"] = "new"
    spec["template"]["metadata"]["labels"]["track"] = "new"
    metadata = {"name": "canary", "namespace": "ray-system"}
    kube.apply({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})


def test_kubectl_scale_spreads_the_members_and_a_canary_takes_its_ring(kube, user, manifests):
    members = [f"shard-{number}" for number in range(20)]  # so many that they never all hash to one replica
    for namespace in members:
        user.create_namespace(namespace, LABEL)
    (user.folder / "kuberay.yaml").write_text(manifests)
    adopt, scale, status = manual.commands(manual.block("docs/guides/shard-an-operator.md", "sh", "adopt --sharded"))
    user.type(adopt)
    # "Apply both, as for any adopted operator."
    adopting = manual.commands(manual.block("README.md", "sh", "nsgate adopt"))
    [apply_nsgate] = [command for command in adopting if command.startswith("nsgate manifests")]
    follow(user, "\n".join(command for command in adopting[1:] if "team-a" not in command))
    assert_each_replica_works_on_its_share(kube, settled_shares(user, 1, members), "first")
    first_pods = ray_pods(kube, "-A")

    # Scaled to three replicas, KubeRay spreads the members over them.
    follow(user, f"{scale}\n{status}")
    shares = settled_shares(user, 3, members)
    assert sum(map(bool, shares.values())) > 1
    assert_each_replica_works_on_its_share(kube, shares, "second")

    # The guide's canary rule sends the namespaces with the label ring=first to the canary's Pod.
    config_file = user.folder / "scopes/ray.yaml"
    config = yaml.safe_load(config_file.read_text())
    config["scopes"][0] |= yaml.safe_load(manual.block("docs/guides/shard-an-operator.md", "yaml", "viewers:"))
    config_file.write_text(yaml.safe_dump(config))
    user.type(apply_nsgate)
    ring = set(members[:2])
    kube.kubectl("label", "namespace", *ring, "ring=first")
    start_canary(kube)
    until(lambda: [share for name, share in settled_shares(user, 4, members).items() if "canary" in name], [ring])
    assert_each_replica_works_on_its_share(kube, settled_shares(user, 4, members), "third")
    assert set(restarts(kube).values()) == {0}

    # With the canary gone, its ring falls back to the one replica that is left.
    kube.kubectl("delete", "deployment/canary", "-n", "ray-system")
    user.type(scale.replace("--replicas=3", "--replicas=1"))
    [last] = settled_shares(user, 1, members)
    assert_each_replica_works_on_its_share(kube, {last: ring}, "fourth")

    # No move has made a Pod twice or deleted one. Each RayCluster has one, its head.
    pods = ray_pods(kube, "-A")
    assert first_pods <= pods
    assert len(pods) == len(kube.items("rayclusters", "-A"))
    user.assert_healthy("keeper", "proxy")
