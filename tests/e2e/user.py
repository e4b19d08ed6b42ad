"""A user who types the manual's commands, and looks at what they did."""

import json
import time

from e2e import manual
from support import SYSTEM_NS

WAIT_SECONDS = 300
TIMEOUT = f"--timeout={WAIT_SECONDS}s"


def until(read, wanted):
    """Waits until `read` returns `wanted`. It pauses between its tries, since each one starts a process."""
    deadline = time.monotonic() + WAIT_SECONDS
    while (found := read()) != wanted and time.monotonic() < deadline:
        time.sleep(1)
    assert found == wanted


class User:
    """Runs commands in a folder of its own, and records what `clean_up` must delete afterwards."""

    def __init__(self, kube, folder):
        self.kube = kube
        self.folder = folder
        self._namespaces = []
        self._deletions = []

    def type(self, command, check=True):
        """Runs a command of the manual, in the user's folder."""
        return self.kube.shell(command.replace("YOUR_IMAGE", self.kube.image), self.folder, check)

    def install(self, config):
        """Installs nsgate for the text of a config, by the command in docs/guides/install.md."""
        (self.folder / "config.yaml").write_text(config)
        self.type(manual.block("docs/guides/install.md", "sh", "manifests -f config.yaml --image"))
        self.wait_for_deployments(SYSTEM_NS)

    def adopt(self, manifests, name, namespace=None):
        """Adopts an operator and installs it in `namespace`, or else in NAME. Its members have the label NAME=yes."""
        namespace = namespace or name
        if namespace != "kube-system":
            self.create_namespace(namespace)
        flags = f"--scope={name}", f"--selector={name}=yes", f"--config-out={self.folder / 'config.yaml'}"
        adopted = self.folder / "adopted.yaml"
        adopted.write_text(self.kube.nsgate("adopt", *flags, input=manifests).stdout)
        self.install((self.folder / "config.yaml").read_text())
        self.delete_afterwards("-f", adopted)
        apply = "kubectl", "apply", "--server-side", "-f", adopted
        first_try = self.kube.run(*apply, check=False)
        if first_try.returncode:  # kubectl cannot create a CRD and an object of that kind in one run
            assert "ensure CRDs are installed first" in first_try.stderr
            self.kube.kubectl("wait", "crd", "--all", "--for=condition=Established", TIMEOUT)
            self.kube.run(*apply)
        self.wait_for_deployments(namespace)
        until(lambda: self.status()["problems"], [])

    def wait_for_deployments(self, namespace):
        for name in self.kube.kubectl("get", "deployments", "-n", namespace, "--output=name").split():
            self.kube.kubectl("rollout", "status", name, "-n", namespace, TIMEOUT)

    def create_namespace(self, name, *labels):
        self.kube.kubectl("create", "namespace", name)
        self.delete_namespace_afterwards(name)
        if labels:
            self.kube.kubectl("label", "namespace", name, *labels)

    def delete_namespace_afterwards(self, name):
        self._namespaces.append(name)

    def delete_afterwards(self, *args):
        """`args` are as `kubectl delete` takes them."""
        self._deletions.append(args)

    def status(self):
        """What `nsgate status` says. It prints its JSON whether or not there is a problem."""
        done = self.kube.nsgate("status", "--output=json", check=False)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def logs(self, process):
        selector = f"--selector=app.kubernetes.io/component={process}"
        return self.kube.kubectl("logs", "-n", SYSTEM_NS, selector, "--tail=-1")

    def page_of(self, namespace, service):
        """The page that a Service serves on port 80, or "" if the request fails."""
        path = f"/api/v1/namespaces/{namespace}/services/{service}:80/proxy/"
        return self.kube.kubectl("get", "--raw", path, check=False)

    def assert_healthy(self, *processes):
        """Asserts that nsgate runs just these processes, and that none has restarted, logged a traceback or is root."""
        until(lambda: self.status()["problems"], [])
        pods = self.kube.items("pods", "-n", SYSTEM_NS)
        assert {pod["metadata"]["labels"]["app.kubernetes.io/component"] for pod in pods} == set(processes)
        for pod in pods:
            [container] = pod["status"]["containerStatuses"]
            assert (container["ready"], container["restartCount"]) == (True, 0), container["name"]
            assert self.kube.kubectl("exec", "-n", SYSTEM_NS, pod["metadata"]["name"], "--", "id", "-u") != "0\n"
        for process in processes:
            assert "Traceback" not in self.logs(process)

    def clean_up(self):
        """Removes nsgate and what the test has made. Fails if nsgate's namespace is still there afterwards."""
        if self._namespaces:
            self.kube.kubectl("delete", "namespace", *self._namespaces, "--ignore-not-found", "--wait=false")
        self.kube.nsgate("uninstall", "--yes")
        for args in self._deletions:
            self.kube.kubectl("delete", *args, "--ignore-not-found", TIMEOUT)
        namespaces = [f"namespace/{name}" for name in (*self._namespaces, SYSTEM_NS)]
        self.kube.kubectl("wait", "--for=delete", *namespaces, TIMEOUT)
