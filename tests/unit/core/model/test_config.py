"""How a config is read and written, and what each mistake is told. Most tests edit CLEAN, a valid config."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from nsgate.core.base.durations import seconds_of
from nsgate.core.base.errors import Problem
from nsgate.core.model.configfile import dump_config, json_schema, read_config
from support import config, scope_config

CLEAN = """\
version: 1
scopes:
  - name: a
    namespaces:
      selector: a=true
    resources:
      - deployments.apps
"""


def error(text):
    """Returns the message with which a config is refused."""
    with pytest.raises(Problem) as caught:
        config(text)
    return str(caught.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("resources", "resorces", ':6: scopes[0].resorces: unknown key; did you mean "resources"?'),
        (
            "deployments.apps",
            "Deployment",
            ':7: scopes[0].resources[0]: "Deployment" is a kind; write "deployments.apps"',
        ),
        ("deployments.apps", "deployments", 'needs its right group; write "deployments.apps"'),
        ("deployments.apps", "deployments.v1.apps", 'names a version; write "deployments.apps"'),
        ("deployments.apps", "RayCluster.ray.io", 'probably "rayclusters.ray.io"'),
        ("deployments.apps", "cm", 'is a short name; write "configmaps"'),
        ("deployments.apps", "confgmaps", 'did you mean "configmaps"?'),
        ("deployments.apps", "nodes", "is cluster-scoped"),
        ("deployments.apps", "validatingadmissionpolicies.admissionregistration.k8s.io", "is cluster-scoped"),
        ("deployments.apps", "roles.rbac.authorization.k8s.io", "watch: namespaced}"),
        ("deployments.apps", "secrets", "{name: secrets, allowReadingAll: true}"),
        ("deployments.apps", "'*'", "is not a resource"),
        ("deployments.apps", "pods\n      - Pods", ':8: scopes[0].resources[1]: "pods" is listed twice; keep one'),
        ("a=true", "{matchLabels: {a: yes}}", 'a bare yes as a number or boolean; write "yes"'),
        ("a=true", "{matchLabels: {a: 1.10}}", 'write "1.10"'),
        ("a=true", "{matchLabel: {a: b}}", 'did you mean "matchLabels"?'),
        ("a=true", "{matchExpressions: [{key: a, operator: In}]}", "In needs values"),
        ("a=true", "{}", 'is empty; give a label, or write names: ["*"]'),
        ("a=true", "", ":5: scopes[0].namespaces.selector: has no value"),
        ("a=true", "a>1", "cannot compare numbers"),
        ("a=true", "a in (b", "is not a selector term"),
        ("a=true", "a=b'||true", "is not a label value"),
        ("selector: a=true", "names: [*-dev]", 'starts with "*" or "!" in quotes'),
        ("selector: a=true", "names: [a, !b ]", 'starts with "*" or "!" in quotes'),
        ("selector: a=true", "names: ['!b']", 'add "*"'),
        ("selector: a=true", "names: [Team]", "is not a namespace name or glob"),
        ("    resources", "    selector: a=b\n    resources", 'it belongs under "namespaces"'),
        ("    resources", "    name: b\n    resources", ':6: the key "name" is already on line 3; keep one'),
        ("    resources", "    failurePolicy: fail\n    resources", 'must be "Ignore" or "Fail", not "fail"'),
        ("selector: a=true", "fromConfigMap: l\n    failurePolicy: Fail", "cannot be Fail with a live list"),
        ("    resources", "    tag: only-a-key\n    resources", "write key=value"),
        ("    resources", "    drain: {finalizers: [a], timeout: 1d}\n    resources", "such as 90s or 1h30m"),
        ("    resources", "\tresources", "not tabs"),
        ("version: 1", "```yaml\nversion: 1", "remove the ``` lines"),
        ("version: 1", "version:\xa01", "no-break space"),
        ("name: a", "name: Zoë", '"Zoë" is not a name'),
        ("version: 1", "version: 2", ':1: version: must be 1, not "2"'),
        ("version: 1", "", "version: is required"),
        ("version: 1", "a: b\n---\nversion: 1", "a second YAML document"),
    ],
)
def test_a_mistake_gets_one_message_with_the_way_out(old, new, message):
    found = error(CLEAN.replace(old, new))
    assert message in found and found.startswith("config.yaml:") and "\n" not in found


def test_two_scopes_may_share_a_key_only_on_different_kinds():
    one = {"name": "a", "namespaces": {"names": ["a"]}, "resources": ["pods"], "tag": "k=1"}
    two = {**one, "name": "b", "tag": "k=2"}
    assert 'scope "a" already puts "k" on pods' in error(json.dumps({"version": 1, "scopes": [one, two]}))
    assert len(config(json.dumps({"version": 1, "scopes": [one, {**two, "resources": ["services"]}]})).scopes) == 2


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
        CLEAN.replace("\n", "  \r\n").encode(),
        f"# mine\n---\n{CLEAN}---\n".encode(),
        CLEAN.replace("deployments.apps", "' Deployments.Apps '").encode(),
        CLEAN.replace("a=true", "{matchLabels: {a: true}}").encode(),
        CLEAN.replace("a=true", "{matchExpressions: [{key: a, operator: In, values: [true]}]}").encode(),
        CLEAN.replace("a=true", "a == true").encode(),
        CLEAN.replace("- name: a", "- <<: {name: a}").encode(),
        json.dumps(yaml.safe_load(CLEAN), indent="\t").encode(),
    ],
)
def test_other_ways_to_save_a_config_mean_the_same(tmp_path, data):
    (tmp_path / "config").write_bytes(data)
    assert dump_config(read_config(str(tmp_path / "config"))) == dump_config(config(CLEAN))


def test_every_key_survives_the_trip_through_the_config_map():
    full = config(
        scope_config(
            namespaces={"selector": "!x,a notin (1,n),b=", "names": ["n", "1e3", "!y"], "fromConfigMap": "list"},
            resources=["pods", {"name": "secrets", "watch": "tagged", "allowReadingAll": True}],
            tag="k=v",
            watch="namespaced",
            optIn="restricted",
            grants=[{"clusterRole": "system:x", "serviceAccount": "a/b"}],
            drain={"finalizers": ["*"], "timeout": "1h30m"},
        )
    )
    assert config(dump_config(full)) == full
    scope = full.scopes[0]
    assert seconds_of(scope.drain.timeout) == 5400
    assert (scope.tagged, scope.namespaced) == (("secrets",), ("pods",))


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("[" * 50_000, "100 levels"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30)), "counting aliases"),
        ("#" * 300_000, "256 KiB"),
    ],
    ids=["nesting", "aliases", "size"],
)
def test_limits_are_refused_by_name(text, limit):
    assert limit in error(text)


fragments = st.lists(st.sampled_from([*"ab1*?!=,()[]{}:-#&'\" \n\t\0é", " in ", " notin ", "- ", "---"])).map("".join)


@given(st.integers(0, len(CLEAN)), st.integers(0, 12), fragments)
def test_a_damaged_config_is_refused_or_survives_being_written_out(start, length, text):
    try:
        parsed = config(CLEAN[:start] + text + CLEAN[start + length :])
    except Problem as refusal:
        assert str(refusal).startswith("config.yaml")
    else:
        assert config(dump_config(parsed)) == parsed


@pytest.mark.parametrize(("data", "line"), [(CLEAN.encode("utf-16-le"), 1), (f"{CLEAN}# café\n".encode("cp1252"), 8)])
def test_a_config_in_another_encoding_is_told_how_to_be_saved(tmp_path, data, line):
    (tmp_path / "config").write_bytes(data)
    with pytest.raises(Problem, match=rf"config:{line}: .* save it as plain UTF-8"):
        read_config(str(tmp_path / "config"))


def test_every_key_has_a_description_for_the_schema_and_the_manual():
    schema = json_schema()
    for name, model in {"Config": schema, **schema["$defs"]}.items():
        for key, field in model["properties"].items():
            assert field.get("description", "").endswith("."), f"{name}.{key}"
