"""Builds real operators from their published sources, and runs them as local processes behind the proxy.

"The manager" is kube-controller-manager with its workload controllers, which the tests run as one more operator.
"""

import fcntl
import functools
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import yaml

from informer import pod_token
from nsgate.core.model import install
from nsgate.deploy.sandbox import _binaries
from nsgate.deploy.sandbox._plane import free_port
from support import RBAC, Relay, eventually, nsgate

KUBERAY = "github.com/ray-project/kuberay/ray-operator@v1.7.0"
SEALED_SECRETS = "github.com/bitnami-labs/sealed-secrets@v0.36.6"
EXTERNAL_DNS = "sigs.k8s.io/external-dns@v0.22.0"
RAY_ACCOUNT = "ray-system/kuberay-operator"
MANAGER_ACCOUNT = "default/manager"
BUILT = Path(sys.prefix) / "peers"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nsgate"


def run(*command, **env):
    done = subprocess.run(command, env={**os.environ, **env}, cwd=sys.prefix, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def module_folder(module):
    return Path(json.loads(run("go", "mod", "download", "-json", module))["Dir"])


def built_once(name, build):
    """A folder in the cache, which `build` fills on first use. Other processes that want it wait meanwhile."""
    folder = CACHE / "programs" / name
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            build(folder)
            (folder / "complete").touch()
    return folder


def go_build(source, folder, packages, optimized=False):
    """Builds the named folders of the module in `source`, or else its root, into `folder`.

    An optimized build takes longer. It is for programs whose speed is measured, and for those that share compiled
    libraries with them.
    """
    install = "go", "-C", source, "install"
    targets = [f"./{package}" for package in packages] or ["."]
    if optimized:
        run(*install, *targets, GOBIN=str(folder))
    else:
        flags = "-gcflags=all=-N -l -dwarf=false", "-ldflags=-s -w"
        run(*install, *flags, *targets, GOBIN=str(folder), CGO_ENABLED="0")


def go_install(name, module, *packages, optimized=False):
    """The folder with the programs of MODULE@VERSION."""
    version = module.partition("@")[2]
    return built_once(f"{name}-{version}", lambda folder: go_build(module_folder(module), folder, packages, optimized))


def conda_install(name, *packages):
    """Installs packages of conda-forge, and returns their prefix."""
    fetch = Path(_binaries.__file__).with_name("_fetch.py")
    return built_once(name, lambda folder: run(sys.executable, "-P", fetch, folder, *packages))


@functools.cache
def kuberay():
    """Builds KubeRay. Returns its executable, and the folder of its Go module."""
    return go_install("kuberay", KUBERAY, optimized=True) / "ray-operator", module_folder(KUBERAY)


def sealed_secrets():
    return go_install("sealed-secrets", SEALED_SECRETS, "cmd/controller", optimized=True) / "controller"


def external_dns():
    """Builds external-dns. Its unused dependency egoscale is upgraded, as some Go mirrors lack the pinned one."""
    path, version = EXTERNAL_DNS.split("@")

    def build(folder):
        if not (folder / "go.mod").exists():
            run("go", "-C", folder, "mod", "init", "peer")
        run("go", "-C", folder, "get", EXTERNAL_DNS, "github.com/exoscale/egoscale/v3@v3.1.65")
        run("go", "-C", folder, "build", "-mod=mod", "-gcflags=all=-N -l", path)

    return built_once(f"external-dns-{version}", build) / "external-dns"


def adopt(cluster, folder, manifests, *flags):
    """Adopts and applies an operator's manifests as a user would, and starts the proxy."""
    adopted = nsgate("adopt", *flags, f"--config-out={folder / 'scope.yaml'}", input=manifests)
    assert adopted.returncode == 0, adopted.stderr
    cluster.apply(folder / "scope.yaml")
    cluster.start("proxy")
    cluster.kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", input=adopted.stdout)


def kuberay_manifests(cluster):
    """The module's config/default, in the namespace ray-system."""
    text = cluster.kubectl("kustomize", str(kuberay()[1] / "config/default"))
    return text.replace(" namespace: default\n", " namespace: ray-system\n")


def install_kuberay(cluster, without=("ClusterRoleBinding",)):
    """Creates KubeRay's objects, except those of the kinds in `without`. By default it gets no cluster-wide right."""
    objects = [obj for obj in yaml.load_all(kuberay_manifests(cluster), yaml.CSafeLoader) if obj["kind"] not in without]
    cluster.api.create("namespaces", None, "ray-system")
    cluster.kubectl("create", "-f", "-", input="".join(map(json.dumps, objects)))
    cluster.kubectl("wait", "crd", "--all", "--for=condition=Established")


def pod_kubeconfig(cluster, scope, account, pod, port=install.TLS_PORT):
    """Creates a Pod of a viewer's account, and returns a kubeconfig with that Pod's token for the proxy on `port`."""
    namespace, name = account.split("/")
    document = yaml.safe_load(cluster._proxy_kubeconfig(scope, account).read_text())
    document["users"][0]["user"] = {"token": pod_token(cluster, pod, name, namespace)}
    file = cluster._folder / f"{pod}.kubeconfig"
    file.write_text(json.dumps(document).replace(":8443/", f":{port}/"))
    return file


def kuberay_command(kubeconfig, *flags):
    addresses = (f"--{name}=127.0.0.1:{free_port()}" for name in ("metrics-addr", "health-probe-bind-address"))
    return kuberay()[0], f"--kubeconfig={kubeconfig}", "--leader-election-namespace=ray-system", *addresses, *flags


def wait_for_workers(child):
    """Waits until KubeRay has logged the start of three controllers."""
    child.wait_until(lambda: (child.stdout.read_text() + child.stderr.read_text()).count("Starting workers") >= 3)


@contextmanager
def running_kuberay(cluster, kubeconfig=None, *flags):
    command = kuberay_command(kubeconfig or cluster._proxy_kubeconfig("ray", RAY_ACCOUNT), *flags)
    with cluster.running("kuberay", *command) as child:
        wait_for_workers(child)
        yield child
        child.check()


def ray_cluster(cluster, namespace, name, workers=2, **spec):
    """Creates a RayCluster, for which KubeRay makes one head Pod and `workers` more."""

    def group(name):
        return {"rayStartParams": {}, "template": {"spec": {"containers": [{"name": name, "image": "none"}]}}}

    sizes = {"groupName": "small", "replicas": workers, "minReplicas": 0, "maxReplicas": 100}
    spec |= {"headGroupSpec": group("head"), "workerGroupSpecs": [{**sizes, **group("worker")}]}
    cluster.api.create("rayclusters.ray.io", namespace, name, apiVersion="ray.io/v1", kind="RayCluster", spec=spec)


def install_manager(cluster):
    """Creates the manager's account, the ClusterRole for its grant, and its rights for leader election."""
    kinds = ["deployments", "replicasets", "statefulsets", "jobs", "pods"]
    kinds += [*(f"{kind}/status" for kind in kinds), "controllerrevisions", "persistentvolumeclaims", "events"]
    rule = {"apiGroups": ["", "apps", "batch", "events.k8s.io"], "resources": kinds, "verbs": ["*"]}
    cluster.api.create(f"clusterroles.{RBAC}", None, "manager", rules=[rule])
    cluster.new_account("manager")
    rule = {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get", "create", "update"]}
    cluster.api.create(f"roles.{RBAC}", "kube-system", "electing", rules=[rule])
    subject = "--serviceaccount=default:manager"
    cluster.kubectl("create", "rolebinding", "electing", "-nkube-system", "--role=electing", subject)


@contextmanager
def two_proxies(cluster):
    """Starts a second proxy. Yields its name, and a relay that stands in for the Service of both proxies.

    The relay's `first` and `second` are the proxies' addresses. It forwards to `first` until a test sets `backends`.
    """
    address = cluster.service("proxy")[0].removeprefix("https://").partition(":")[0]
    with cluster.second_proxy() as (second, _), Relay((address, install.TLS_PORT), address=(address, 0)) as service:
        service.first = (address, install.TLS_PORT)
        service.second = (address, 9443)
        yield second, service


def manager_command(cluster, kubeconfig, *flags):
    """The command that runs Kubernetes' own workload controllers, which speak protobuf."""
    program = cluster._plane.binaries / "kube-controller-manager"
    controllers = "--controllers=deployment,replicaset,statefulset,job"
    return program, f"--kubeconfig={kubeconfig}", controllers, "--secure-port=0", *flags


@contextmanager
def running_manager(cluster):
    command = manager_command(cluster, cluster._proxy_kubeconfig("apps", MANAGER_ACCOUNT), "--leader-elect=false")
    with cluster.running("manager", *command) as child:
        yield child
        child.check()


def pods(cluster, namespace):
    return {obj["metadata"]["uid"] for obj in cluster.api.items("pods", namespace)}


def wait_for_pods(cluster, namespace, count):
    eventually(lambda: len(pods(cluster, namespace)) >= count, 120)
    assert len(pods(cluster, namespace)) == count
