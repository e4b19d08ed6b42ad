import subprocess
import sys

import pytest

from nsgate.core.base.errors import Problem
from nsgate.deploy.render.manifests import render, render_namespaced
from nsgate.deploy.sandbox._binaries import find_binaries
from support import ROOT, clean_env, config, nsgate, scope_config

FULL = scope_config(
    resources=["pods", "widgets.example.com", {"name": "secrets", "watch": "namespaced"}],
    grants=[{"clusterRole": "view", "serviceAccount": "a/b"}],
    optIn="restricted",
)


def test_the_kustomize_base_is_fresh_and_builds():
    rendered = nsgate("manifests", "-f", ROOT / "deploy/config.yaml").stdout
    assert rendered == (ROOT / "deploy/base/nsgate.yaml").read_text(), "run `make base`"
    built = subprocess.check_output([find_binaries() / "kubectl", "kustomize", ROOT / "deploy/base"], text=True)
    assert built.count("\n---\n") == rendered.count("\n---\n")


def test_the_output_is_deterministic_and_has_no_ca_bundle():
    outputs = {nsgate("manifests", "-f", "-", input=FULL, env=clean_env(PYTHONHASHSEED=seed)).stdout for seed in "12"}
    assert len(outputs) == 1
    assert "caBundle" not in (text := outputs.pop()) and "kind: MutatingWebhookConfiguration" in text


def test_no_role_has_a_wildcard_or_an_empty_list():
    rules = [rule for obj in render(config(FULL)) if obj["kind"].endswith("Role") for rule in obj["rules"]]
    assert rules and all(values and "*" not in values for rule in rules for values in rule.values())


def test_only_tagging_inside_can_be_made_to_fail_closed():
    objects = render(config(scope_config(failurePolicy="Fail")))
    closed = [
        (obj["kind"], each["name"])
        for obj in objects
        for each in obj.get("webhooks", ())
        if each["failurePolicy"] == "Fail"
    ]
    assert closed == [("MutatingWebhookConfiguration", "inside.a.nsgate.dev")]


@pytest.mark.parametrize("system_ns", ["default", "kube-system"])
def test_the_clusters_own_namespaces_are_not_relabelled(system_ns):
    assert "Namespace" not in {obj["kind"] for obj in render(config(FULL), system_ns)}


def test_a_namespaced_install_refuses_what_it_cannot_do():
    with pytest.raises(Problem, match=r"uses namespaces\.selector, optIn: restricted, which needs the full install"):
        render_namespaced(config(FULL))


@pytest.mark.parametrize("command", [["manifests"], ["replay", ROOT / "tests/recordings"]])
def test_offline_commands_load_no_cluster_client(command):
    args = [sys.executable, "-X", "importtime", "-m", "nsgate.cli", *command, "-f", ROOT / "deploy/config.yaml"]
    done = subprocess.run(args, capture_output=True, text=True, check=True)
    assert "nsgate.core.model.config" in done.stderr and "kubernetes_asyncio" not in done.stderr
