"""Tests `nsgate audit -f`, which judges manifests and needs no cluster: its verdicts, exit codes and suggested fixes.

tests/integration/test_audit.py compares the findings for the same accounts with a real API server's answers.
"""

import json
import os
import shlex
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from auditing import EXPECTED, ODD_NAME, by_account, deployment, exposure, manifests
from nsgate.cli import app
from nsgate.core.base.errors import Problem
from support import RBAC, ROOT, nsgate

OPERATOR = (ROOT / "tests/cli/every_route.yaml").read_text()
SECRETS = {"apiGroups": [""], "resources": ["secrets"], "verbs": ["list", "watch"]}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*args, input=""):
    """Runs an nsgate command in this process, which saves a second."""
    return CliRunner().invoke(app, args, input=input, catch_exceptions=False)


def audit(text, *flags):
    return run("audit", "-f", "-", "-o", "json", *flags, input=text)


def rbac(kind, name, **body):
    meta = {"name": name, **body.pop("meta", {})}
    return {"apiVersion": f"{RBAC}/v1", "kind": kind, "metadata": meta, **body}


def binding(account, role, kind="ClusterRoleBinding", **meta):
    namespace, name = account.split("/")
    subjects = [{"kind": "ServiceAccount", "namespace": namespace, "name": name}]
    return rbac(kind, f"{name}-{role}", meta=meta, roleRef={"kind": "ClusterRole", "name": role}, subjects=subjects)


def bound(account, role, *others):
    """Returns YAML with a Deployment that runs as the account, a ClusterRoleBinding to the role, and `others`."""
    return yaml.safe_dump_all([deployment(account), binding(account, role), *others], explicit_start=True)


def commands(finding):
    return [fix["command"] for fix in finding["fixes"]]


def adopted(*flags):
    """Adopts OPERATOR, and returns two texts: its new manifests, and the manifests that install nsgate for it."""
    scoped = run("adopt", "--scope=op", "--selector=op=on", "--config-out=op.yaml", *flags, input=OPERATOR).stdout
    return scoped, "---\n" + run("manifests", "-f", "op.yaml").stdout


def test_it_follows_aggregation_groups_and_wildcards_and_loads_no_client():
    logging_imports = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    done = nsgate("audit", "-f", "-", "-o", "json", input=manifests(), env=logging_imports)
    assert (done.returncode, exposure(by_account(done))) == (1, EXPECTED)
    assert "nsgate.admin.audit.judge" in done.stderr
    assert "kubernetes_asyncio" not in done.stderr and "aiohttp" not in done.stderr
    verdicts = [finding["verdict"] for finding in by_account(done).values()]
    assert verdicts == ["exposed"] * 10 + ["wide"] * 3 + ["local"]
    assert [account for account, finding in by_account(done).items() if not finding["fixes"]] == ["ops/local"]


def test_an_object_in_the_input_puts_its_namespace_in_use_even_if_its_plural_is_irregular():
    box = {"apiVersion": "example.com/v1", "kind": "Box", "metadata": {"name": "box", "namespace": "team-a"}}
    found = by_account(audit(f"{manifests()}---\n{json.dumps(box)}"))
    assert found["boxes/box-operator"]["namespacesInUse"] == ["team-a"]


def test_it_exits_with_0_if_no_account_is_exposed():
    assert audit(bound("ops/viewer", "view")).exit_code == 0


def test_a_role_in_the_input_can_widen_one_of_kubernetes():
    part = rbac("ClusterRole", "more", meta={"labels": {f"{RBAC}/aggregate-to-view": "true"}}, rules=[SECRETS])
    assert exposure(by_account(audit(bound("ops/viewer", "view", part)))) == {"ops/viewer": (True, [])}


@pytest.mark.parametrize(
    "others",
    [[], [rbac("ClusterRole", "elsewhere", aggregationRule={"clusterRoleSelectors": [{"matchLabels": {"a": "b"}}]})]],
)
def test_a_role_whose_rules_are_not_in_the_input_is_not_safe(others):
    done = audit(bound("ops/op", "elsewhere", *others))
    assert (done.exit_code, by_account(done)["ops/op"]["verdict"]) == (3, "unknown")
    assert [entry["what"] for entry in json.loads(done.stdout)["unread"]] == ["ClusterRole elsewhere"]


def test_with_no_workload_in_the_input_every_bound_account_counts():
    done = audit(json.dumps(binding("ops/op", "cluster-admin")))
    assert done.exit_code == 1 and "--account ops/op" in commands(by_account(done)["ops/op"])[0]


def test_what_may_give_rights_and_is_not_read_fails_the_check():
    Path("chart/rbac").mkdir(parents=True)
    Path("chart/rbac/more.yaml").write_text(bound("ops/viewer", "cluster-admin"))
    old = {**binding("ops/viewer", "admin"), "apiVersion": "authorization.openshift.io/v1"}
    Path("chart/all.yaml").write_text(bound("ops/viewer", "view", old, binding("ops/operand", "edit")))
    done = run("audit", "-f", "chart", "-o", "json")
    assert done.exit_code == 3
    unread = [entry["what"] for entry in json.loads(done.stdout)["unread"]]
    assert unread == ["ClusterRoleBinding viewer-admin", "chart/rbac", "the workloads of ops/operand"]


def test_manifests_cannot_pass_for_kubernetes_or_for_nsgate():
    labelled = binding("kube-system/op", "cluster-admin", labels={"kubernetes.io/bootstrapping": "rbac-defaults"})
    text = yaml.safe_dump_all([deployment("kube-system/op"), labelled])
    text += bound("nsgate-system/nsgate-x", "cluster-admin")
    assert set(by_account(audit(text))) == {"kube-system/op", "nsgate-system/nsgate-x"}


def test_a_workload_with_no_namespace_is_placed_by_its_binding_or_by_the_flag():
    text = (ROOT / "tests/cli/operator.yaml").read_text()
    assert by_account(audit(text))["ops/manager"]["readsAllSecrets"]
    text = text.replace(", namespace: ops", "")
    with pytest.raises(Problem, match="pass --operator-namespace"):
        audit(text)
    found = by_account(audit(text, "--operator-namespace=there"))["there/manager"]
    assert found["readsAllSecrets"] and "--operator-namespace there" in commands(found)[0]


def test_the_printed_command_confines_the_operator_and_spares_its_input():
    source = Path("mirror.yaml")
    source.write_text(bound("ops/mirror", "secrets", rbac("ClusterRole", "secrets", rules=[SECRETS])))
    [command] = commands(by_account(run("audit", "-f", "mirror.yaml", "-o", "json"))["ops/mirror"])
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run(command, shell=True, check=True, env=env)
    after = run("audit", "-f", shlex.split(command)[-1], "-o", "json")
    assert (after.exit_code, by_account(after)["ops/mirror"]["verdict"]) == (0, "confined")
    assert run("audit", "-f", "mirror.yaml").exit_code == 1


@pytest.mark.parametrize(
    ("group", "resources", "members"),
    [
        ("example.com", ["widgets", "widgets/status"], "--on-demand"),
        ("example.com", ["widgets"], "--on-demand"),
        ("monitoring.coreos.com", ["prometheuses", "prometheuses/status"], "--on-demand"),
        ("monitoring.coreos.com", ["servicemonitors"], "--selector"),
        ("route.openshift.io", ["routes", "routes/status"], "--selector"),
        ("networking.k8s.io", ["ingresses", "ingresses/status"], "--selector"),
    ],
)
def test_on_demand_is_suggested_only_for_an_operator_with_a_custom_kind_of_its_own(group, resources, members):
    rule = {"apiGroups": [group], "resources": resources, "verbs": ["list", "watch", "update"]}
    found = by_account(audit(bound("ops/op", "op", rbac("ClusterRole", "op", rules=[rule, SECRETS]))))["ops/op"]
    assert found["kinds"] == [f"{resources[0]}.{group}"] and members in commands(found)[0].split()


def test_each_operator_gets_a_scope_of_its_own():
    def three_words_after_account_flag(finding):
        words = shlex.split(commands(finding)[0])
        start = words.index("--account") + 1
        return words[start : start + 3]

    accounts = "a/redis-operator", "b/redis", "tempo-system/controller-manager"
    found = by_account(audit("".join(bound(account, "edit") for account in accounts)))
    assert {account: three_words_after_account_flag(finding) for account, finding in found.items()} == {
        "a/redis-operator": ["a/redis-operator", "--scope", "redis"],
        "b/redis": ["b/redis", "--scope", "redis-2"],
        "tempo-system/controller-manager": ["tempo-system/controller-manager", "--scope", "tempo"],
    }


def test_routes_that_policies_close_are_open_until_the_policies_are_in_the_input():
    scoped, install = adopted()
    alone = by_account(audit(scoped))["ops/op"]
    assert "namespace-labels" in alone["routes"] and commands(alone)[0].startswith("nsgate manifests")
    done = audit(scoped + install)
    assert exposure(by_account(done)) == {"ops/op": (False, ["own-webhook"])}
    assert by_account(done)["ops/op"]["verdict"] == "exposed"
    assert "nsgate-system/nsgate-keeper" in by_account(done, "nsgate")
    assert commands(by_account(done)["ops/op"]) == ["grep -rnF -- op -"]
    assert by_account(audit(OPERATOR + install))["ops/op"]["verdict"] == "drifted"


def test_a_closed_route_that_a_role_binding_gives_back_is_drift():
    later = binding("ops/op", "edit", "RoleBinding", namespace="ops")
    found = by_account(audit("".join(adopted()) + f"---\n{json.dumps(later)}"))["ops/op"]
    assert found["verdict"] == "drifted" and "impersonate" in found["routes"]
    assert "grep -rnF -- edit -" in commands(found)


def test_a_kept_route_is_open_and_is_no_drift():
    found = by_account(audit("".join(adopted("--keep-route=volumes"))))["ops/op"]
    assert found["verdict"] == "exposed" and "volumes" in found["routes"]
    assert "It was adopted with --keep-route volumes." in found["notes"]
    assert commands(found) == ["nsgate adopt -f - --scope op --config-out scopes/op.yaml > op.yaml"]


def test_an_adopted_account_that_reads_secrets_in_another_namespace_is_not_confined():
    text = bound("ops/mirror", "secrets", rbac("ClusterRole", "secrets", rules=[SECRETS]))
    scoped = run("adopt", "--scope=op", "--selector=op=on", "--config-out=op.yaml", input=text).stdout
    foothold = binding("ops/mirror", "secrets-granted", "RoleBinding", namespace="kube-system")
    found = by_account(audit(f"{scoped}---\n{json.dumps(foothold)}"))["ops/mirror"]
    assert (found["verdict"], found["readsSecretsIn"]) == ("wide", ["kube-system", "ops"])
    assert commands(found) == ["grep -rnF -- mirror-secrets-granted -"]


class Page(HTMLParser):
    """The start tags and the pieces of text in an HTML page."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


def test_a_name_stays_text_in_the_page_in_a_terminal_and_in_a_shell():
    file = Path("it's $(touch owned).yaml")
    file.write_text(manifests() + bound('ops/"><img src=x>\x1b[2J', "edit"))
    page = Page(run("audit", "-f", file.name, "-o", "html").stdout)
    assert ODD_NAME in page.texts and not {"img", "script", "link"} & {tag for tag, _ in page.tags}
    assert all(attributes["href"].startswith("#") for tag, attributes in page.tags if tag == "a")
    assert "\x1b" not in run("audit", "-f", file.name).stdout

    found = by_account(run("audit", "-f", file.name, "-o", "json"))
    [search] = commands(found["grouped/default"])
    assert ODD_NAME in subprocess.run(search, shell=True, capture_output=True, text=True).stdout
    assert shlex.split(commands(found["boxes/box-operator"])[0])[:4] == ["nsgate", "adopt", "-f", file.name]
    assert list(Path().iterdir()) == [file]
