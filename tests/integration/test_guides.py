"""Runs the commands of docs/guides, as they are written there, on one sandbox. Each test builds on those before it.

The guides that need running Pods are followed in tests/e2e. KubeRay is played here by the tutorial's operator, under
KubeRay's names and in a Helm chart.
"""

import json
import re
import shutil
import subprocess

import pytest

from e2e import manual, packages
from support import ROOT, SYSTEM_NS, QuickCluster, becomes, clean_env, json_server
from support.commands import on_path

SHOP = """
version: 1
scopes: [{name: shop, namespaces: {selector: team=a}, resources: [configmaps]}]
"""
KUBERAYS_NAMES = {
    "db-system": "ray-system",
    "db-operator": "kuberay-operator",
    "example.com": "ray.io",
    "databases": "rayclusters",
    "Database": "RayCluster",
}
OPERATOR = "system:serviceaccount:ray-system:kuberay-operator"
GRANT_FINALIZER = "nsgate.dev/grant"


def as_kuberay(file_name):
    """The text of a file of the tutorial, with KubeRay's names in place of the tutorial's."""
    text = (ROOT / "examples/tutorial" / file_name).read_text()
    for tutorial_name, kuberay_name in KUBERAYS_NAMES.items():
        text = text.replace(tutorial_name, kuberay_name)
    return text


class Reader:
    """Someone who types the guides' commands in one folder, as the admin of the sandbox."""

    def __init__(self, sandbox, folder, nsgate_folder):
        self.sandbox = sandbox
        self.folder = folder
        self.kubectl = sandbox.kubectl
        shutil.copyfile(sandbox.kubeconfig, folder / "admin")
        self._env = clean_env(KUBECONFIG=str(folder / "admin"), HOME=str(folder))
        for place in ("CACHE", "CONFIG", "DATA"):
            self._env[f"HELM_{place}_HOME"] = str(folder / "helm" / place)
        programs = nsgate_folder, sandbox._plane.binaries, packages.helm().parent, self._env["PATH"]
        self._env["PATH"] = ":".join(map(str, programs))

    def type(self, script, exit_code=0):
        """Runs a block, which stops at the first command that fails, and returns all that it has printed."""
        script = re.sub(r"^nsgate (prune|uninstall)$", r"\g<0> --yes", script, flags=re.MULTILINE)
        # No Pod runs here, so `nsgate status` finds problems and exits with 1. It must still print its table.
        script = script.replace("nsgate status", "{ nsgate status || true; } | grep MEMBERS")
        command = ["bash", "-e", "-o", "pipefail", "-c", script]
        done = subprocess.run(command, cwd=self.folder, env=self._env, capture_output=True, text=True, timeout=300)
        assert done.returncode == exit_code, f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout + done.stderr

    def write(self, file_name, text):
        file = self.folder / file_name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def write_chart(self, replicas):
        """Writes the operator's chart to kuberay/kuberay-operator. Helm prefers that folder to a repository's chart."""
        _namespace, crd, *others = as_kuberay("operator.yaml").split("---\n")
        templates = "---\n".join(others).replace("spec:\n  selector", f"spec:\n  replicas: {replicas}\n  selector")
        self.write("kuberay/kuberay-operator/Chart.yaml", "{apiVersion: v2, name: kuberay-operator, version: 1.0.0}")
        self.write("kuberay/kuberay-operator/crds/rayclusters.yaml", crd)
        self.write("kuberay/kuberay-operator/templates/operator.yaml", templates)

    def names(self, *args):
        return self.kubectl("get", *args, "--ignore-not-found", "--output=name").split()

    def operator_reads_secrets(self):
        """The teams' namespaces in which the operator may read Secrets."""
        question = "auth", "can-i", "list", "secrets", f"--as={OPERATOR}"
        return [team for team in ("team-a", "team-b") if self.sandbox._kubectl(*question, "-n", team).returncode == 0]


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    with QuickCluster(SHOP, without=["controller"]) as sandbox, on_path() as nsgate_folder:
        reader = Reader(sandbox, tmp_path_factory.mktemp("guides"), nsgate_folder)
        reader.write("scopes/shop.yaml", SHOP)
        reader.write_chart(replicas=1)
        for team in ("team-a", "team-b"):
            reader.kubectl("create", "namespace", team)
        yield reader


def test_adopt_an_operator(reader):
    report = reader.type(manual.block("docs/guides/adopt-an-operator.md", "sh", "nsgate adopt"))
    assert report.startswith("Confined")
    reader.type(manual.block("docs/guides/adopt-an-operator.md", "sh", "nsgate manifests"))
    reader.type(manual.block("docs/guides/adopt-an-operator.md", "sh", "nsgate plan"))
    reader.type(manual.block("docs/guides/adopt-an-operator.md", "sh", "--server-side"))
    becomes(reader.operator_reads_secrets, ["team-a"])
    assert "CONFINED" in reader.type(manual.block("docs/guides/audit-a-cluster.md", "sh", "-f ray.yaml"))


def test_opt_in_and_out_and_release(reader):
    reader.type(manual.block("docs/guides/opt-in-and-out.md", "sh", "nsgate enable"))
    assert reader.operator_reads_secrets() == ["team-a", "team-b"]
    reader.kubectl("create", "-n", "team-b", "-f", "-", input=as_kuberay("database.yaml"))
    reader.type(manual.block("docs/guides/opt-in-and-out.md", "sh", "nsgate disable"))
    events = manual.block("docs/guides/opt-in-and-out.md", "sh", "get events")
    becomes(lambda: "Draining" in reader.type(events), True)

    [old_pod] = reader.names("pods", "-n", "ray-system")
    reader.type(manual.block("docs/guides/release-a-namespace.md", "sh", "nsgate release"))
    becomes(reader.operator_reads_secrets, ["team-a"])
    assert old_pod not in reader.names("pods", "-n", "ray-system")
    assert reader.names("rayclusters", "-n", "team-b") != []


def test_undo_an_adoption(reader):
    reader.write_chart(replicas=0)  # no Pod gets ready here, so only a rollout of zero replicas can finish
    reader.type(manual.block("docs/guides/undo-an-adoption.md", "sh", "--undo"))
    reader.type(manual.block("docs/guides/undo-an-adoption.md", "sh", "helm template"))
    reader.type(manual.block("docs/guides/undo-an-adoption.md", "sh", "nsgate prune"))
    assert reader.operator_reads_secrets() == ["team-a", "team-b"]
    assert reader.names("rolebindings", "-n", "team-a") == []
    assert "nsgate-proxy" not in reader.kubectl("get", "deployment/kuberay-operator", "-n", "ray-system", "-o", "json")


def test_audit_a_cluster_and_adopt_the_running_operator(reader):
    report = reader.type(manual.block("docs/guides/audit-a-cluster.md", "sh", "nsgate audit\n"), exit_code=1)
    reader.type(manual.block("docs/guides/audit-a-cluster.md", "sh", "-o html"), exit_code=1)
    assert "kuberay-operator" in (reader.folder / "audit.html").read_text()
    assert "EXPOSED" in reader.type(manual.block("docs/guides/audit-a-cluster.md", "sh", "helm template"), exit_code=1)

    assert "nsgate adopt --deployment ray-system/kuberay-operator" in report
    reader.type(manual.block("docs/guides/adopt-a-running-operator.md", "sh", "--deployment"))
    becomes(reader.operator_reads_secrets, ["team-b"])  # which holds the RayCluster


def test_adopt_with_helm(reader):
    reader.type("helm template kuberay-operator kuberay/kuberay-operator | kubectl delete -f - && rm scopes/ray.yaml")
    reader.type("kubectl delete --ignore-not-found -f ray.yaml")
    shutil.copytree(ROOT / "deploy/helm-plugin", reader.folder / "deploy/helm-plugin")
    reader.type(manual.block("docs/guides/adopt-with-helm.md", "sh", "helm plugin"))
    assert "\nConfined" in reader.type(manual.block("docs/guides/adopt-with-helm.md", "sh", "helm upgrade"))
    becomes(lambda: "team-a" in reader.operator_reads_secrets(), True)


def test_connect_an_operator_by_hand(reader):
    reader.write("scopes/ray.yaml", manual.block("docs/guides/connect-an-operator-by-hand.md", "yaml", "viewers:"))
    reader.type(manual.block("docs/guides/connect-an-operator-by-hand.md", "sh", "nsgate manifests"))
    reader.type(manual.block("docs/guides/connect-an-operator-by-hand.md", "sh", "nsgate kubeconfig"))
    assert "/scopes/ray" in reader.kubectl("get", "configmap/nsgate-kubeconfig", "-n", "ray-system", "-o", "json")


def test_change_the_config_to_keep_a_list_of_namespaces(reader):
    reader.type(manual.block("docs/guides/keep-a-list-of-namespaces.md", "sh", "create configmap"))
    reader.write("scopes/batch.yaml", manual.block("docs/guides/keep-a-list-of-namespaces.md", "yaml", "fromConfigMap"))
    plan = reader.type(manual.block("docs/guides/change-the-config.md", "sh", "nsgate plan"))
    assert re.search(r"batch +team-a +join", plan)
    reader.type(manual.block("docs/guides/change-the-config.md", "sh", "nsgate manifests"))
    reader.type(manual.block("docs/guides/change-the-config.md", "sh", "nsgate prune"))
    reader.type(manual.block("docs/guides/keep-a-list-of-namespaces.md", "sh", "nsgate enable"))
    assert "team-b" in reader.kubectl("get", "configmap/batch-namespaces", "-n", SYSTEM_NS, "-o", "jsonpath={.data}")


def test_rotate_certificates(reader):
    def stored(secret, key):
        text = reader.kubectl("get", "secret", secret, "-n", SYSTEM_NS, "--ignore-not-found", "-o", "json")
        return json.loads(text)["data"][key] if text else None

    certificate, authorities = stored("nsgate-tls", "tls.crt"), stored("nsgate-ca-key", "ca.crt")
    reader.type(manual.block("docs/guides/rotate-certificates.md", "sh", "nsgate-tls"))
    becomes(lambda: stored("nsgate-tls", "tls.crt") not in (None, certificate), True)
    assert stored("nsgate-ca-key", "ca.crt") == authorities
    reader.type(manual.block("docs/guides/rotate-certificates.md", "sh", "nsgate-ca-key"))
    becomes(lambda: stored("nsgate-ca-key", "ca.crt") not in (None, authorities), True)


def test_troubleshoot(reader):
    explained = reader.type(manual.block("docs/guides/troubleshoot.md", "sh", "nsgate explain"))
    assert re.search(r"^ray +yes ", explained, re.MULTILINE), explained

    reader.sandbox.stop("keeper")
    assert GRANT_FINALIZER in reader.kubectl("get", "rolebindings", "-n", "team-a", "-o", "jsonpath={..finalizers}")
    reader.type(manual.block("docs/guides/troubleshoot.md", "sh", "STUCK").replace("STUCK", "team-a"))
    assert reader.kubectl("get", "rolebindings", "-n", "team-a", "-o", "jsonpath={..finalizers}") == ""

    reader.type(manual.block("docs/guides/troubleshoot.md", "sh", "mutatingwebhookconfigurations"))
    assert reader.names("mutatingwebhookconfigurations,validatingwebhookconfigurations") == []


def test_check_a_config_in_ci(reader):
    reader.write("config.yaml", SHOP)
    recording = json.loads((ROOT / "tests/recordings/create-without-labels.json").read_text())
    reader.write("reviews/create.json", json.dumps(recording["request"]))
    reader.type(manual.block("docs/guides/check-a-config-in-ci.md", "sh", "> expected.jsonl"))
    compare = manual.block("docs/guides/check-a-config-in-ci.md", "sh", "--expect ")
    reader.type(compare)
    reader.write("config.yaml", SHOP.replace("team=a", "team=b"))
    reader.type(compare, exit_code=1)


def test_serve_other_clusters(reader):
    """The other cluster is the same sandbox, under a second context."""
    context = json.loads(reader.kubectl("config", "view", "-o", "json"))["contexts"][0]["context"]
    reader.type(f"kubectl config set-context east --cluster {context['cluster']} --user {context['user']}")
    reader.write("config.yaml", SHOP + manual.block("docs/guides/serve-other-clusters.md", "yaml", "clusters:"))
    reader.type(manual.block("docs/guides/serve-other-clusters.md", "sh", "--remote"))
    assert "nsgate-remote" in reader.type("kubectl --kubeconfig east.yaml auth whoami")
    reader.type(manual.block("docs/guides/serve-other-clusters.md", "sh", "cluster add"))
    assert reader.names("secret/east", "-n", SYSTEM_NS) != []
    reader.type(manual.block("docs/guides/serve-other-clusters.md", "sh", "cluster remove"))
    assert reader.names("secret/east", "-n", SYSTEM_NS) == []


def test_move_from_metacontroller(reader):
    def replicas():
        return reader.kubectl("get", "deployment/nsgate-decorator", "-n", SYSTEM_NS, "-o", "jsonpath={.spec.replicas}")

    attachment = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "from-the-hook"}}
    reader.kubectl("label", "namespace", "team-a", "pipelines.kubeflow.org/enabled=true", "example.com/profile=true")
    reader.write("config.yaml", manual.block("docs/guides/run-a-decorator.md", "yaml", "decorators:"))
    with json_server(lambda _path, _request: (200, {"attachments": [attachment]})) as hook_url:
        controller = (ROOT / "examples/profiles/decorator.yaml").read_text()
        reader.write("decorator-controller.yaml", controller.replace("http://127.0.0.1:8000", hook_url))
        reader.type(manual.block("docs/guides/move-from-metacontroller.md", "sh", "--values"))
        assert replicas() == "0"
        diff = reader.type(manual.block("docs/guides/move-from-metacontroller.md", "sh", "--dry-run"))
        assert "from-the-hook" in diff
    reader.type(manual.block("docs/guides/move-from-metacontroller.md", "sh", "config.yaml --image"))
    assert replicas() == "1"
    assert reader.names("configmap/from-the-hook", "-n", "team-a") == []


def test_install_without_cluster_rights(reader):
    reader.kubectl("create", "namespace", "my-tools")
    reader.write("config.yaml", manual.block("docs/guides/install-without-cluster-rights.md", "yaml", "names:"))
    applied = reader.type(manual.block("docs/guides/install-without-cluster-rights.md", "sh", "--namespaced"))
    assert "clusterrole" not in applied
    assert reader.names("deployments", "-n", "my-tools") == ["deployment.apps/nsgate-controller"]
