"""An install has the processes and the rights that its config needs, and no others."""

import json
import re

import pytest
import yaml

from nsgate.core.base.errors import Problem
from nsgate.core.model.configfile import dump_config, read_config
from nsgate.core.model.grants import wanted_bindings
from nsgate.deploy.render.chart import chart_files
from nsgate.deploy.render.manifests import Certificates, processes, render, render_namespaced
from nsgate.deploy.render.values import Values
from support import ROOT, SYSTEM_NS, config, nsgate, scope_config

WIDGETS = "widgets.example.com"
GRANT = {"clusterRole": "operator", "serviceAccount": "ops/operator"}
ADOPTED = {
    "watch": "namespaced",
    "resources": [WIDGETS, "secrets"],
    "grants": [GRANT],
    "viewers": ["ops/operator"],
    "drain": {"objects": [WIDGETS], "finalizers": ["example.com/*"]},
}
CERT_MANAGER = [f"{plural}.cert-manager.io" for plural in ("certificates", "issuers")]


def adopted(**keys):
    """Returns a config with an adopted operator's scope, in which `keys` replace those of ADOPTED."""
    return config(scope_config(**{**ADOPTED, **keys}))


def rules_on(objects, word):
    """The rules for resources whose name has the word, each with its role's name."""
    found = [(obj["metadata"]["name"], rule) for obj in objects for rule in obj.get("rules", ())]
    return [(role, rule) for role, rule in found if any(word in name for name in rule["resources"])]


def test_what_adopt_writes_gives_a_keeper_and_a_proxy_that_read_only_their_own_secrets(tmp_path):
    operator = (ROOT / "tests/cli/operator.yaml").read_text()
    nsgate("adopt", "--scope=w", "--selector=w=on", "--config-out", tmp_path / "w.yaml", input=operator)
    objects = render(read_config(str(tmp_path / "w.yaml")), values=Values(networkPolicy={"enabled": True}))
    deployed = [obj["metadata"]["name"] for obj in objects if obj["kind"] == "Deployment"]
    assert deployed == ["nsgate-keeper", "nsgate-proxy"]
    assert not re.search("(?i)webhook|nsgate-controller", json.dumps(objects))
    named = {name for _, rule in rules_on(objects, "secrets") for name in rule.get("resourceNames", ["all"])}
    assert named == {"nsgate-tls", "nsgate-ca-key"}


@pytest.mark.parametrize(
    ("keys", "added"),
    [
        ({"optIn": "restricted"}, {"webhook"}),
        ({"resources": [WIDGETS, {"name": "pods", "watch": "tagged"}]}, {"webhook", "controller"}),
        ({"resources": [WIDGETS, {"name": "pods", "watch": "tagged"}], "controller": False}, {"webhook"}),
        ({"controller": True}, {"controller"}),
        ({"grants": [{**GRANT, "serviceAccount": "nsgate-system/nsgate-controller"}]}, {"controller"}),
    ],
)
def test_a_scope_that_uses_a_part_gets_it(keys, added):
    given = adopted(**keys)
    assert set(processes(given)) == {"keeper", "proxy", *added}
    objects = render(given)
    has_webhook = "webhook" in added
    assert any("webhooks" in obj for obj in objects) == has_webhook
    assert bool(rules_on(objects, "webhookconfigurations")) == has_webhook
    assert dump_config(config(dump_config(given))) == dump_config(given)


def test_with_no_server_there_are_no_certificates():
    given = config(scope_config(watch="namespaced"))
    assert processes(given) == ["keeper", "controller"]
    assert rules_on(render(given), "secrets") == []
    with_external = render(given, certificates=Certificates("external"))
    assert with_external == render(given, certificates=Certificates("cert-manager"))


def test_a_controller_for_another_scope_has_no_right_in_an_adopted_one():
    scopes = [json.loads(scope_config(**ADOPTED))["scopes"][0], json.loads(scope_config(name="b"))["scopes"][0]]
    given = config(json.dumps({"version": 1, "scopes": scopes}))
    accounts = {account for binding in wanted_bindings(given.scope("a"), SYSTEM_NS) for account in binding.accounts}
    assert "controller" in processes(given)
    assert accounts == {"ops/operator", f"{SYSTEM_NS}/nsgate-keeper"}


@pytest.mark.parametrize(
    ("keys", "reads"),
    [
        ({}, False),
        ({"drain": {"objects": []}}, False),
        ({"drain": {"objects": ["secrets"]}}, True),
        ({"drain": {"finalizers": ["example.com/*"]}}, True),
        ({"drain": {"finalizers": ["example.com/*"]}, "resources": [{"name": "secrets", "finalizers": False}]}, False),
        ({"drain": {"objects": ["secrets"]}, "resources": [{"name": "secrets", "finalizers": False}]}, True),
        ({"resources": [WIDGETS, {"name": "secrets", "finalizers": True}]}, True),
    ],
)
def test_the_keeper_reads_secrets_only_where_they_may_hold_a_drain(keys, reads):
    stored = config(dump_config(adopted(**keys)))
    assert ("nsgate-read-a" in dict(rules_on(render(stored), "secrets"))) == reads


def test_keys_that_cannot_be_honoured_are_refused():
    with pytest.raises(Problem, match=r"resources\[0\]\.finalizers: cannot be false for a tagged kind"):
        config(scope_config(resources=[{"name": "pods", "finalizers": False}]))
    with pytest.raises(Problem, match="uses controller: false"):
        render_namespaced(config(scope_config(namespaces={"names": ["a"]}, controller=False)))


@pytest.mark.parametrize(("bundle", "secrets"), [(b"", [["nsgate-tls"]]), (b"CAs", [])])
def test_with_another_issuer_the_keeper_reads_the_serving_secret_only_for_want_of_a_bundle(bundle, secrets):
    objects = render(adopted(), certificates=Certificates("external", bundle))
    rules = [rule for role, rule in rules_on(objects, "secrets") if role == "nsgate-keeper"]
    assert [rule["resourceNames"] for rule in rules] == secrets
    assert all(rule["verbs"] == ["get", "list", "watch"] for rule in rules)


def test_cert_manager_is_refused_as_the_issuer_when_it_is_itself_behind_the_proxy():
    given = adopted(resources=[WIDGETS, *CERT_MANAGER], viewers=["certs/my-cert-manager"])
    with pytest.raises(Problem, match=r"scope a puts it behind the proxy.*render without --cert-manager"):
        render(given, certificates=Certificates("cert-manager"))
    assert '{{ fail "cert-manager cannot issue' in chart_files(given, Values())["templates/nsgate.yaml"]

    # Another operator may have cert-manager's kinds in its scope.
    asks_for_certificates = adopted(resources=[WIDGETS, *CERT_MANAGER])
    objects = render(asks_for_certificates, certificates=Certificates("cert-manager"))
    assert "Certificate" in {obj["kind"] for obj in objects}


def test_host_network_does_not_relax_the_namespace_of_an_install_without_a_webhook():
    namespace = render(adopted(), values=Values(hostNetwork=True))[0]
    assert namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "restricted"


def test_only_the_keeper_is_missed_by_an_alert():
    rules = yaml.safe_load((ROOT / "deploy/alerts.yaml").read_text())["groups"][0]["rules"]
    missed = [metric for rule in rules for metric in re.findall(r"absent\w*\((\w+)", rule["expr"])]
    assert missed and all(metric.startswith("nsgate_keeper_") for metric in missed)
