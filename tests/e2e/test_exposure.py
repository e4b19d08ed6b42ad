"""Audits a KubeRay that runs with cluster-wide rights, and confines it by the command that `nsgate audit` prints.

The resulting scope has members on demand: a namespace is a member while it holds a RayCluster, and needs no label.
"""

import json
import time
from datetime import datetime

from e2e import manual
from e2e.operators import kuberay
from e2e.user import TIMEOUT, until
from support import SYSTEM_NS

ACCOUNT = f"{kuberay.NAMESPACE}/kuberay-operator"
TEAMS = [f"team-{number:02}" for number in range(50)]
BUSY = TEAMS[:3]  # these have a RayCluster from the start
FOURTH = TEAMS[3]  # this one gets a RayCluster once KubeRay is confined


def audited(kube):
    report = json.loads(kube.nsgate("audit", "--output=json", check=False).stdout)
    return next(account for account in report["accounts"] if account["account"] == ACCOUNT)


def reads_secrets(kube, namespace):
    username = f"system:serviceaccount:{ACCOUNT.replace('/', ':')}"
    return kube.kubectl("auth", "can-i", "list", "secrets", "-n", namespace, f"--as={username}", check=False) == "yes\n"


def ray_pods(kube):
    """The namespace, uid and restarts of each Ray Pod that is ready."""
    pods = kube.items("pods", "--all-namespaces", "--selector=ray.io/cluster")
    statuses = [(pod["metadata"], status) for pod in pods for status in pod["status"].get("containerStatuses", ())]
    return sorted(
        (meta["namespace"], meta["uid"], status["restartCount"]) for meta, status in statuses if status["ready"]
    )


def labels_of_teams(kube):
    return {found["metadata"]["name"]: found["metadata"]["labels"] for found in kube.items("namespaces", *TEAMS)}


def seconds_to_first_pod(kube, namespace):
    """Creates a RayCluster, and times its first Pod in a shell, as the API server's timestamps have whole seconds."""
    script = f"""
        exec 3< <(kubectl get pods -n {namespace} --watch --output=name -v=6 2> watch.log)
        until grep -q 'watch=true' watch.log; do sleep 0.1; done
        kubectl create -n {namespace} -f cluster.yaml > /dev/null
        date --iso-8601=ns
        read -r -t 120 <&3
        date --iso-8601=ns
        kill $!
    """
    (kube.folder / "cluster.yaml").write_text(kuberay.ray_cluster("small"))
    created, first_pod = map(datetime.fromisoformat, kube.shell(script, kube.folder).stdout.split())
    return (first_pod - created).total_seconds()


def test_the_audits_command_confines_kuberay_with_no_label_and_no_restart_of_a_ray_pod(kube, user):
    # KubeRay runs as it is published, with a RayCluster of two Pods in each busy namespace.
    for archive in kuberay.KubeRay().images():
        kube.load_image(archive)
    user.create_namespace(kuberay.NAMESPACE)
    kube.apply(*({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}} for name in TEAMS))
    for name in TEAMS:
        user.delete_namespace_afterwards(name)
    (user.folder / "original.yaml").write_text(kuberay.default_manifests(kube))
    user.delete_afterwards("-f", user.folder / "original.yaml")
    kube.kubectl("create", "-f", user.folder / "original.yaml")
    kube.kubectl("wait", "crd/rayclusters.ray.io", "--for=condition=Established", TIMEOUT)
    for name in BUSY:
        kube.kubectl("create", "-n", name, "-f", "-", input=kuberay.ray_cluster("small"))
    until(lambda: len(ray_pods(kube)), 2 * len(BUSY))
    pods_before = ray_pods(kube)
    labels_before = labels_of_teams(kube)

    exposed = audited(kube)
    assert (exposed["verdict"], exposed["readsAllSecrets"], exposed["namespacesInUse"]) == ("exposed", True, BUSY)
    everywhere = len(kube.items("namespaces"))
    assert f"reads Secrets in {everywhere} namespaces, has work in 3" in kube.nsgate("audit", check=False).stdout

    # The audit's command adopts KubeRay. The guide's commands install nsgate and apply the adopted manifests.
    adopt = exposed["fixes"][0]["command"]
    output = adopt.rpartition(" > ")[2]
    user.delete_afterwards("-f", user.folder / output)
    user.type(adopt)
    _, install, _, apply = manual.commands(
        manual.block("docs/guides/adopt-a-running-operator.md", "sh", "--deployment")
    )
    user.type(install)
    user.wait_for_deployments(SYSTEM_NS)
    until(lambda: [scope["members"] for scope in user.status()["scopes"]], [len(BUSY)])
    user.type(apply.replace("ray.yaml", output))
    user.wait_for_deployments(kuberay.NAMESPACE)
    user.assert_healthy("keeper", "proxy")

    confined = audited(kube)
    assert (confined["verdict"], confined["readsAllSecrets"], confined["routes"]) == ("confined", False, [])
    assert confined["readsSecretsIn"] == sorted([kuberay.NAMESPACE, *BUSY])
    assert [name for name in (*TEAMS[:5], "kube-system", "default") if reads_secrets(kube, name)] == BUSY

    # A new Ray Pod shows that the new KubeRay leads, so the time measured below includes no leader election.
    kube.kubectl("create", "-n", BUSY[0], "-f", "-", input=kuberay.ray_cluster("second", workers=0))
    until(lambda: len(ray_pods(kube)), len(pods_before) + 1)

    # A fourth namespace is a member for as long as it holds a RayCluster.
    seconds = seconds_to_first_pod(kube, FOURTH)
    print(f"From a RayCluster in a fourth namespace to its first Pod: {seconds:.2f} s")
    until(lambda: len(ray_pods(kube)), len(pods_before) + 3)
    assert reads_secrets(kube, FOURTH)
    kube.kubectl("delete", "raycluster/small", "-n", FOURTH)
    deleted_at = time.monotonic()
    until(lambda: reads_secrets(kube, FOURTH), False)
    print(f"From its deletion to the loss of the right: {time.monotonic() - deleted_at:.0f} s")

    assert set(pods_before) < set(ray_pods(kube)) and len(ray_pods(kube)) == len(pods_before) + 1
    assert labels_of_teams(kube) == labels_before
    user.assert_healthy("keeper", "proxy")
