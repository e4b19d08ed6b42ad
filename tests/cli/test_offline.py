"""Tests `nsgate init` and `nsgate schema`, which need no cluster."""

import json

import jsonschema
import pytest
import yaml

from support import ROOT, nsgate

CONFIG = """
version: 1
settings: {logFormat: json}
scopes:
  - name: a
    namespaces: {selector: "a=yes,!blocked", names: ["*", "!never-*"]}
    resources: [configmaps]
    grants: [{clusterRole: view, serviceAccount: default/operator}]
    drain: {finalizers: [example.com/x]}
  - name: listed
    namespaces: {fromConfigMap: wanted}
    resources: [services]
"""


def test_init_writes_a_config_that_renders_and_overwrites_nothing(tmp_path):
    assert nsgate("init", "--scope", "n", "--resource", "pods", cwd=tmp_path).returncode == 0
    assert "inside.n.nsgate.dev" in nsgate("manifests", "-f", "config.yaml", cwd=tmp_path).stdout
    assert "File exists" in nsgate("init", cwd=tmp_path).stderr


def test_the_schema_accepts_the_examples_and_refuses_a_typo():
    schema = json.loads(nsgate("schema").stdout)
    for file in [*ROOT.glob("examples/operators/*.yaml"), ROOT / "examples/profiles/config.yaml"]:
        jsonschema.validate(yaml.safe_load(file.read_text()), schema)
    jsonschema.validate(yaml.safe_load(CONFIG), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(CONFIG.replace("drain", "drian")), schema)
