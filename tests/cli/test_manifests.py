"""The commands `nsgate manifests` and `nsgate chart`: their flags, their input files and their errors."""

import json
import re
import subprocess
import sys

import pytest
import yaml

from support import ROOT, clean_env, nsgate, scope_config

FULL = scope_config(
    resources=["pods", "widgets.example.com", {"name": "secrets", "watch": "namespaced"}],
    grants=[{"clusterRole": "view", "serviceAccount": "a/b"}],
    optIn="restricted",
)


def test_the_output_is_deterministic_and_has_no_ca_bundle():
    outputs = {nsgate("manifests", "-f", "-", input=FULL, env=clean_env(PYTHONHASHSEED=seed)).stdout for seed in "12"}
    assert len(outputs) == 1
    [text] = outputs
    assert "kind: MutatingWebhookConfiguration" in text
    assert "caBundle" not in text


@pytest.mark.parametrize("command", [["manifests"], ["replay", ROOT / "tests/recordings"]])
def test_offline_commands_load_no_cluster_client(command):
    args = [sys.executable, "-X", "importtime", "-m", "nsgate.cli", *command, "-f", ROOT / "deploy/config.yaml"]
    done = subprocess.run(args, capture_output=True, text=True, check=True)
    assert "nsgate.core.model.config" in done.stderr and "kubernetes_asyncio" not in done.stderr


@pytest.mark.parametrize(
    ("selector", "refused"),
    [
        ("a=1,a=2", True),
        ("a,!a", True),
        ("a in (1,2),a notin (1,2)", True),
        ("a in (1,2),a!=1", False),
        ("a,a!=1", False),
    ],
)
def test_a_selector_that_nothing_can_match_is_refused(selector, refused):
    done = nsgate("manifests", "-f", "-", input=scope_config(namespaces={"selector": selector}))
    assert (done.returncode != 0) == refused
    assert ("scopes[0].namespaces.selector: no namespace can" in done.stderr) == refused


def test_too_many_scopes_are_refused_with_the_limit():
    scopes = [{"name": f"s{n}", "namespaces": {"selector": "a"}, "resources": ["pods"]} for n in range(2000)]
    done = nsgate("manifests", "-f", "-", input=json.dumps({"version": 1, "scopes": scopes}))
    assert done.stdout == ""
    assert "2000 scopes, and the limit is 300" in done.stderr


@pytest.mark.parametrize(("given", "version"), [("1.35", "v1beta1"), ("v1.36.0-eks-1", "v1"), ("1.40", "v1")])
def test_policies_are_v1_from_kubernetes_1_36(given, version):
    done = nsgate("manifests", "-f", "-", "--kubernetes-version", given, input=scope_config(engine="policy"))
    assert f"/{version}\nkind: MutatingAdmissionPolicy\n" in done.stdout


def test_every_decorator_controller_in_a_file_is_read_and_other_objects_are_reported_as_skipped(tmp_path):
    example = (ROOT / "examples/profiles/decorator.yaml").read_text()
    name = yaml.safe_load(example)["metadata"]["name"]
    service = "kind: Service\nmetadata: {name: hook}\n"
    second = example.replace(f"name: {name}", "name: second")
    (tmp_path / "all.yaml").write_text("---\n".join([example, service, second]))
    config = {**json.loads(scope_config()), "decorators": [{"scope": "a", "controller": "all.yaml"}]}
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    done = nsgate("manifests", "-f", tmp_path / "config.yaml")
    assert "all.yaml: skipped Service hook" in done.stderr
    assert f"name: {name}\n" in done.stdout and "name: second\n" in done.stdout


def test_files_and_directories_merge_and_a_clash_names_both(tmp_path):
    teams = tmp_path / "teams"
    teams.mkdir()
    for name in "ab":
        (teams / f"{name}.yaml").write_text(yaml.dump(json.loads(scope_config(name=name))))
    (teams / "kustomization.yaml").write_text("apiVersion: kustomize.config.k8s.io/v1beta1")
    other = tmp_path / "c.json"
    other.write_text(scope_config(name="c"))
    rendered = nsgate("manifests", "-f", teams, "-f", other, "-f", teams / "a.yaml").stdout
    assert all(f"inside.{name}.nsgate.dev" in rendered for name in "abc")

    # A scope in c.json takes the name of scope b, and then the tag's key of scope a.
    for text, where in (
        (scope_config(name="b"), "b.yaml:2"),
        (scope_config(name="c", tag="scope.nsgate.dev/a=x"), "a.yaml:2"),
    ):
        other.write_text(text)
        said = nsgate("manifests", "-f", teams, "-f", other).stderr
        assert said.startswith(f"error: {other}:1: scopes[0]") and f"{teams}/{where}" in said

    # Two files give different values for one setting.
    for number, file in enumerate(teams.glob("?.yaml"), 1):
        file.write_text(f"{file.read_text()}settings: {{workers: {number}}}")
    said = nsgate("manifests", "-f", teams).stderr
    assert re.search(r"b.yaml:8: settings.workers: differs from that at \S+a.yaml:8", said)


def test_a_misspelt_value_is_named_with_its_line(tmp_path):
    values = tmp_path / "values.yaml"
    values.write_text("webhook:\n  replica: 3\nhostNetwork: True")
    said = nsgate("manifests", "-f", "-", "--values", values, input=scope_config()).stderr
    assert 'values.yaml:2: webhook.replica: unknown key; did you mean "replicas"?' in said and "hostNetwork" not in said


def test_the_default_chart_is_current_and_anothers_is_not_overwritten(tmp_path):
    def files(folder):
        return {file.relative_to(folder): file.read_text() for file in folder.rglob("*.*")}

    assert nsgate("chart", "-f", ROOT / "deploy/config.yaml", tmp_path).returncode == 0
    assert files(tmp_path) == files(ROOT / "deploy/chart"), "run `make base`"
    (tmp_path / "Chart.yaml").write_text("name: theirs")
    assert "did not write" in nsgate("chart", "-f", ROOT / "deploy/config.yaml", tmp_path).stderr
