"""Tests nsgate's chart and its Helm post-renderer with the real Helm. Only the last test needs an API server."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from e2e import packages
from support import ROOT, SYSTEM_NS, Cluster, becomes, eventually, labels, nsgate, scope_config

GRANT = {"clusterRole": "view", "serviceAccount": "default/default"}
SWITCHES = ("serviceMonitor", "alerts", "networkPolicy", "flowSchema", "certManager")
VALUES = {
    "image": "registry.example/nsgate@sha256:0",
    "imagePullPolicy": "Always",
    "imagePullSecrets": [{"name": "pull"}],
    "labels": {"team": "yes", "app.kubernetes.io/name": "other"},
    "priorityClassName": "high",
    "nodeSelector": {"pool": "system"},
    "tolerations": [{"operator": "Exists"}],
    "affinity": {"nodeAffinity": {}},
    "hostNetwork": True,
    "httpsProxy": "http://proxy.example:3128",
    "noProxy": "{{ not a template }}",
    "webhook": {"replicas": 3, "port": 10260, "resources": {"limits": {"memory": None, "cpu": 2}}},
    **{switch: {"enabled": True} for switch in SWITCHES},
}


def helm_command(folder, *args, kubeconfig="none"):
    places = [f"HELM_{home}_HOME={folder / home}" for home in ("CACHE", "CONFIG", "DATA")]
    search = f"PATH={Path(sys.executable).parent}"
    return [shutil.which("env"), *places, search, f"KUBECONFIG={kubeconfig}", packages.helm(), *args]


def helm(*args, **options):
    done = subprocess.run(helm_command(*args, **options), capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout


def write_chart(folder, text):
    assert nsgate("chart", "-f", "-", folder / "chart", input=text).returncode == 0
    return folder / "chart"


def objects(text):
    """The manifests in `text` by kind, namespace and name, without Namespaces."""
    found = (obj for obj in yaml.load_all(text, yaml.CSafeLoader) if obj and obj["kind"] != "Namespace")
    return {(obj["kind"], obj["metadata"].get("namespace"), obj["metadata"]["name"]): obj for obj in found}


@pytest.mark.parametrize("values", [{}, VALUES], ids=["defaults", "every-value"])
def test_helm_renders_what_manifests_does_and_users_text_stays_text(tmp_path, values):
    config = json.loads(scope_config(grants=[GRANT], viewers=["default/default"], engine="policy", optIn="restricted"))
    controller = yaml.safe_load((ROOT / "examples/profiles/decorator.yaml").read_text())
    controller["metadata"]["annotations"] = {"note": '{{ fail "run" }} {{{ }}} é \U0001f600 \\ "'}
    text = json.dumps({**config, "decorators": [{"scope": "a", "controller": controller}]}, ensure_ascii=False)
    file = tmp_path / "values.yaml"
    file.write_text(yaml.dump(values))
    chart = write_chart(tmp_path, text)
    place = "-n", "platform"
    helm(tmp_path, "lint", "--strict", chart, "-f", file)
    flags = "--no-hooks", "--kube-version=1.34.0", "-f", file
    rendered = objects(nsgate("manifests", "-f", "-", "--values", file, *place, input=text).stdout)
    assert objects(helm(tmp_path, "template", "nsgate", chart, *place, *flags)) == rendered
    assert "runAsUser" not in str(rendered)
    assert (("PrometheusRule", "platform", "nsgate") in rendered) == bool(values)


def test_the_chart_for_an_adopted_cert_manager_is_small_and_refuses_it_as_the_issuer(tmp_path):
    kinds = ["certificates.cert-manager.io", "issuers.cert-manager.io"]
    text = scope_config(watch="namespaced", resources=kinds, grants=[GRANT], viewers=["certs/cert-manager"])
    command = "template", "nsgate", write_chart(tmp_path, text), "-n", SYSTEM_NS, "--no-hooks", "--kube-version=1.34.0"
    rendered = objects(helm(tmp_path, *command, "--set", "webhook.replicas=3"))
    assert rendered == objects(nsgate("manifests", "-f", "-", input=text).stdout)
    assert {name for kind, _, name in rendered if kind == "Deployment"} == {"nsgate-keeper", "nsgate-proxy"}
    with pytest.raises(AssertionError, match="scope a puts it behind the proxy"):
        helm(tmp_path, *command, "--set", "certManager.enabled=true")


def test_the_schema_refuses_a_misspelt_value(tmp_path):
    with pytest.raises(AssertionError, match="replica"):
        helm(tmp_path, "template", ROOT / "deploy/chart", "--set", "webhook.replica=3")


def test_the_post_renderer_adopts_a_chart(tmp_path):
    templates = tmp_path / "operator/templates"
    templates.mkdir(parents=True)
    (templates.parent / "Chart.yaml").write_text("{apiVersion: v2, name: operator, version: 1.0.0}")
    text = (ROOT / "tests/cli/operator.yaml").read_text()
    (templates / "all.yaml").write_text(text.replace("app: manager, app: manager", "app: manager"))
    helm(tmp_path, "plugin", "install", ROOT / "deploy/helm-plugin")
    given = "--scope=w", "--selector=w=on", f"--config-out={tmp_path / 'w.yaml'}"
    flags = "--post-renderer=nsgate-adopt", *(f"--post-renderer-args={flag}" for flag in given)
    assert ("ClusterRole", None, "manager-granted") in objects(helm(tmp_path, "template", templates.parent, *flags))
    assert "ops/manager" in (tmp_path / "w.yaml").read_text()


class Bare(Cluster):
    """A sandbox that does not install nsgate, so that Helm can."""

    _controllers = ("garbagecollector", "namespace", "serviceaccount")

    def _install(self):
        pass


def test_an_upgrade_and_a_rollback_leave_the_ca_bundle_alone(tmp_path):
    def bundles():
        found = cluster.api.get("validatingwebhookconfigurations.admissionregistration.k8s.io", None, "nsgate")
        return {entry["name"]: entry["clientConfig"].get("caBundle") for entry in found["webhooks"]}

    def tags():
        return [labels(cluster.api.get(resource, ns, "x")) for resource in ("configmaps", "endpoints")]

    def filled_bundles():
        found = bundles()
        return found if all(found.values()) else None

    keys = {"grants": [GRANT], "viewers": ["default/default"]}
    tag = {"scope.nsgate.dev/a": "true"}
    with Bare(scope_config(**keys)) as cluster:
        there = {"kubeconfig": cluster.kubeconfig}
        release = "nsgate", write_chart(tmp_path, scope_config(**keys)), "-n", SYSTEM_NS
        switched = "--set", "networkPolicy.enabled=true,flowSchema.enabled=true"
        helm(tmp_path, "install", *release, "--create-namespace", *switched, **there)
        cluster.start("keeper")
        cluster.start("webhook")
        ns = cluster.api.new_namespace(a="on")
        for resource in ("configmaps", "endpoints"):
            cluster.api.create(resource, ns, "x")
        becomes(tags, [tag, {}])
        before = eventually(filled_bundles)

        # The upgrade adds endpoints to the scope. The keeper is stopped, so it cannot repair a bundle that Helm clears.
        with cluster.stopped("keeper"):
            write_chart(tmp_path, scope_config(**keys, resources=["configmaps", "endpoints"]))
            helm(tmp_path, "upgrade", *release, **there)
            assert bundles() == before
        becomes(tags, [tag, tag])

        helm(tmp_path, "rollback", "nsgate", "1", "-n", SYSTEM_NS, **there)
        assert bundles() == before
        assert "endpoints" not in cluster.api.get("configmaps", SYSTEM_NS, "nsgate")["data"]["config.yaml"]
