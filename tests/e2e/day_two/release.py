"""nsgate as a Helm release, with KubeRay and Sealed Secrets adopted."""

import base64
import json

from cryptography import x509

from e2e.operators import kuberay
from e2e.operators.sealed_secrets import SealedSecrets
from e2e.user import TIMEOUT, until
from support import SYSTEM_NS

LABEL = "example.com/served=true"
BUSY = "team-busy"  # a namespace that is a member from the start, and in which the tenants keep creating work
# Each operator's scope has the name of its namespace.
RAY, SEALED = kuberay.NAMESPACE, SealedSecrets.namespace
OPERATORS = (RAY, SEALED)
# A scope that makes the install run the webhook and the controller too.
TAGGED_SCOPE = {"name": "tagged", "namespaces": {"selector": LABEL}, "resources": ["configmaps"]}
TAG = "scope.nsgate.dev/tagged"


def name_of(obj):
    return obj["metadata"]["name"]


def container_of(pod):
    """The status of a Pod's only container, which is empty until the kubelet has reported it."""
    [status] = pod["status"].get("containerStatuses", [{}])
    return status


def authority_of(certificate):
    return certificate.extensions.get_extension_for_class(x509.AuthorityKeyIdentifier).value


class Release:
    """The steps of installing, upgrading and removing the release. Creating one only loads images and adds namespaces.

    Where a method takes `nsgate`, that is the executable to run, which may be an earlier release's.
    """

    def __init__(self, user):
        self.user = user
        self.kube = user.kube
        self.folder = user.folder
        (self.folder / "scopes").mkdir()
        for archive in (kuberay.operator_image(), *SealedSecrets().images()):
            self.kube.load_image(archive)
        self.own_manifests = {RAY: kuberay.default_manifests(self.kube), SEALED: SealedSecrets().manifests(self.kube)}
        for operator in OPERATORS:
            user.create_namespace(operator)
        user.create_namespace(BUSY, LABEL)

    def write_config(self, name, **keys):
        (self.folder / f"scopes/{name}.yaml").write_text(json.dumps({"version": 1, **keys}))

    def adopt(self, nsgate="nsgate"):
        for operator, manifests in self.own_manifests.items():
            flags = f"--scope={operator}", f"--selector={LABEL}", f"--config-out=scopes/{operator}.yaml"
            done = self.kube.run(nsgate, "adopt", *flags, input=manifests, cwd=self.folder)
            (self.folder / f"{operator}.yaml").write_text(done.stdout)

    def apply_operators(self, *, with_namespace=False):
        """Applies the operators' manifests from the last `adopt`, and waits for their Pods."""
        for operator in OPERATORS:
            place = ["-n", operator] if with_namespace else []
            self.kube.kubectl("apply", "--server-side", *place, "-f", self.folder / f"{operator}.yaml")
            self.user.delete_afterwards(*place, "-f", self.folder / f"{operator}.yaml")
        self.wait_for_operators()

    def wait_for_operators(self):
        for operator in OPERATORS:
            self.wait_for_pods(operator)

    def upgrade(self, values=None, *, nsgate="nsgate"):
        self.start_upgrade(values, nsgate=nsgate)
        self.wait_for_pods()

    def start_upgrade(self, values=None, *, nsgate="nsgate"):
        """Installs or upgrades by the commands in docs/guides/install.md."""
        self.kube.run(nsgate, "chart", "-f", "scopes", "chart", cwd=self.folder)
        command = "upgrade", "--install", "nsgate", self.folder / "chart", "-n", SYSTEM_NS, "--create-namespace"
        self.kube.helm(*command, "--values=-", input=json.dumps({"image": self.kube.image, **(values or {})}))

    def wait_for_pods(self, namespace=SYSTEM_NS):
        """Waits until each Deployment is rolled out, and the Pods that it has replaced are gone."""

        def leaving():
            pods = self.kube.items("pods", "-n", namespace)
            return [name_of(pod) for pod in pods if "deletionTimestamp" in pod["metadata"]]

        self.user.wait_for_deployments(namespace)
        until(leaving, [])

    def pods(self, process=None):
        selector = f"app.kubernetes.io/component={process}" if process else "app.kubernetes.io/name=nsgate"
        return self.kube.items("pods", "-n", SYSTEM_NS, f"--selector={selector}")

    def restart_operators(self):
        for operator in OPERATORS:
            self.kube.kubectl("rollout", "restart", "deployment", "-n", operator)
        self.wait_for_operators()

    def reconnect_operators(self):
        """Restarts the proxies, so that the operators connect again. Only then do they check the certificate."""
        self.kube.kubectl("rollout", "restart", "deployment/nsgate-proxy", "-n", SYSTEM_NS)
        self.wait_for_pods()

    def serving_certificate(self):
        """The certificate in nsgate-tls, or None while there is none."""
        field = r"--output=jsonpath={.data.tls\.crt}"
        pem = base64.b64decode(
            self.kube.kubectl("get", "secret/nsgate-tls", "-n", SYSTEM_NS, "--ignore-not-found", field)
        )
        return x509.load_pem_x509_certificate(pem) if pem else None

    def is_tagging(self, namespace):
        """Whether the webhook tags a new ConfigMap. The create is a dry run, so the tag cannot be the keeper's."""
        return TAG in self.kube.kubectl("create", "configmap", "new", "-n", namespace, "--dry-run=server", "-o=json")

    def problems(self):
        return [finding["problem"] for finding in self.user.status()["problems"]]

    def remove(self):
        """Removes everything. Helm goes first: `nsgate uninstall` would take Helm's release record for a user's."""
        self.kube.helm("uninstall", "nsgate", "-n", SYSTEM_NS, "--no-hooks", "--ignore-not-found", TIMEOUT)
        self.kube.kubectl("delete", "namespace", SYSTEM_NS, "--ignore-not-found", "--wait=false")
        self.user.clean_up()
