"""What `nsgate adopt` makes of the roles, the Pods and the scope of operator.yaml, and how it refuses bad input."""

import os
from pathlib import Path

import pytest
import yaml
from cli.adopting import unwrapped

from nsgate.core.model.configfile import read_config
from support import ROOT, labels, nsgate

OPERATOR = Path(__file__).with_name("operator.yaml").read_text()


def adopt(out, text, *flags):
    return nsgate("adopt", "--scope=w", "--selector=w=on", "--config-out", out, *flags, input=text)


def by_name(text):
    return {(obj["kind"], obj["metadata"]["name"]): obj for obj in yaml.safe_load_all(text) if obj}


def targets(role):
    """Returns the resources and URLs that a role's rules name."""
    found = set()
    for rule in role["rules"]:
        found.update(rule.get("resources") or rule["nonResourceURLs"])
    return found


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    """The finished adoption of OPERATOR, with its config file as `out` and its output as `objects`."""
    out = tmp_path_factory.mktemp("adopted") / "scopes/w.yaml"
    result = adopt(out, OPERATOR, "--webhooks")
    assert result.returncode == 0, result.stderr
    result.out, result.objects = out, by_name(result.stdout)
    return result


def test_a_role_keeps_its_name_and_only_what_is_in_no_namespace(done):
    roles = {name: obj for (kind, name), obj in done.objects.items() if kind == "ClusterRole"}
    assert targets(roles["manager"]) == {
        "nodes",
        "nodes/status",
        "fleets",
        "fleets/status",
        "fleets/finalizers",
        "/metrics",
    }
    assert targets(roles["manager-granted"]) == {"secrets", "events", "*", "configmaps", "leases", "gadgets"}
    [selector] = roles["helper"]["aggregationRule"]["clusterRoleSelectors"]
    parts = [role for role in roles.values() if selector["matchLabels"].items() <= labels(role).items()]
    assert list(map(targets, parts)) == [{"namespaces"}]
    assert roles["helper-granted"]["aggregationRule"] and targets(roles["helper-part"]) == {"pods", "namespaces"}
    assert done.objects["ClusterRoleBinding", "helper-admin"]["subjects"] == []
    assert done.objects["ClusterRoleBinding", "manager-granted"]["subjects"] == [{"kind": "User", "name": "auditor"}]
    at_home = done.objects["RoleBinding", "manager-manager-granted"]
    assert (at_home["metadata"]["namespace"], at_home["roleRef"]["name"]) == ("ops", "manager-granted")


def test_the_scope_is_derived(done):
    [scope] = read_config(str(done.out)).scopes
    assert (scope.viewers, scope.tagged) == (("ops/helper", "ops/manager"), ())
    assert [grant.cluster_role for grant in scope.grants] == ["helper-granted", "platform-admin", "manager-granted"]
    listed = {resource.name: resource.optional for resource in scope.resources}
    assert listed == {"gadgets.other.example.org": True, "pods": False, "secrets": False, "widgets.example.com": False}
    assert scope.drain.finalizers == ()
    assert scope.drain.objects == ("gadgets.other.example.org", "widgets.example.com")
    assert "stays served while it holds gadgets.other.example.org, widgets.example.com" in unwrapped(done.stderr)


def with_rules(*rules):
    """An operator with no CRD, whose ClusterRole has these rules, each written "group resource,resource verb,verb"."""
    listed = []
    for group, names, verbs in (rule.split(" ") for rule in rules):
        listed.append({"apiGroups": [group], "resources": names.split(","), "verbs": verbs.split(",")})
    objects = by_name(OPERATOR.replace("kind: List\n", "kind: List\nmetadata: {name: list}\n"))
    role = {**objects["ClusterRole", "helper-part"], "metadata": {"name": "manager"}, "rules": listed}
    return yaml.safe_dump_all([role, objects["ClusterRoleBinding", "manager"], objects["Deployment", "manager"]])


@pytest.mark.parametrize(
    ("rules", "objects"),
    [
        (
            [" services,pods,endpoints,secrets list,watch", "networking.k8s.io ingresses list,watch"],
            ["ingresses.networking.k8s.io", "services"],
        ),
        (
            ["a.io sites,sites/status watch,create,update", "b.io certificates *", " services,configmaps *"],
            ["sites.a.io"],
        ),
        (["a.io sites *", " services list,watch"], ["services", "sites.a.io"]),
        ([" secrets,configmaps,events *"], ["configmaps", "secrets"]),
    ],
    ids=["reads", "owns", "does not show what it owns", "mirrors"],
)
def test_a_drain_waits_for_the_kinds_that_tell_the_operator_what_to_do(tmp_path, rules, objects):
    out = tmp_path / "w.yaml"
    result = adopt(out, with_rules(*rules))
    assert result.returncode == 0, result.stderr
    assert list(read_config(str(out)).scopes[0].drain.objects) == objects


@pytest.mark.parametrize(
    ("chosen", "objects"),
    [
        ({"objects": []}, []),
        ({"objects": ["sites.a.io"]}, ["sites.a.io", "pages.a.io"]),
        ({"finalizers": ["mine"]}, ["sites.a.io", "pages.a.io", "services"]),
    ],
)
def test_adopting_a_newer_version_adds_its_new_kinds_and_keeps_the_users_choice(tmp_path, chosen, objects):
    out = tmp_path / "w.yaml"
    adopt(out, with_rules("a.io sites watch", " services watch"))
    document = yaml.safe_load(out.read_text())
    document["scopes"][0]["drain"] = chosen
    out.write_text(yaml.safe_dump(document))
    assert adopt(out, with_rules("a.io sites,pages watch", " services watch")).returncode == 0
    assert list(read_config(str(out)).scopes[0].drain.objects) == objects


def test_every_container_with_a_token_is_pointed_at_the_proxy_and_nothing_else_changes(done):
    manager = done.objects["Deployment", "manager"]["spec"]["template"]["spec"]
    helper = done.objects["StatefulSet", "helper"]["spec"]["template"]["spec"]
    for container in (*manager["initContainers"], *manager["containers"], helper["containers"][0]):
        assert container["env"][0] == {"name": "KUBERNETES_SERVICE_HOST", "value": "nsgate-proxy.nsgate-system.svc"}
        assert [mount["name"] for mount in container["volumeMounts"]] == ["nsgate-api-access"]
    assert helper["containers"][1] == {"name": "tokenless", "image": "none"}
    assert manager["volumes"][0]["secret"]["defaultMode"] == 0o400
    assert manager["containers"][0]["env"][-1]["value"] == "yes"
    assert "# kept as it is" in done.stdout
    assert done.objects["ValidatingWebhookConfiguration", "widgets"]["webhooks"][0]["namespaceSelector"] == {
        "matchLabels": {"own": "term"},
        "matchExpressions": [{"key": "w", "operator": "In", "values": ["on"]}],
    }


def test_the_report_says_what_moved_what_stays_and_what_is_unknown(done):
    for said in (
        "the namespaces with w=on",
        "nodes, nodes/status",
        "WATCH_NAMESPACE",
        "--keep-role",
        "namespace-labels: the operator could label any namespace",
        "--cluster-scoped",
    ):
        assert said in unwrapped(done.stderr)
    assert "granted in members only: gadgets.other.example.org." in unwrapped(done.stderr)


def test_a_flag_settles_an_unknown_kind(tmp_path):
    result = adopt(tmp_path / "w.yaml", OPERATOR, "--cluster-scoped=gadgets.other.example.org")
    assert "gadgets" in targets(by_name(result.stdout)["ClusterRole", "manager"])
    assert "cannot tell" not in unwrapped(result.stderr)


def test_adopting_twice_changes_nothing(done, tmp_path):
    again = adopt(tmp_path / "w.yaml", done.stdout, "--webhooks")
    assert (again.stdout, (tmp_path / "w.yaml").read_text()) == (done.stdout, done.out.read_text())


def test_an_existing_config_keeps_what_is_not_derived(tmp_path):
    grant = {"clusterRole": "mine", "serviceAccount": "other/one"}
    scope = {
        "name": "w",
        "namespaces": {"selector": "o"},
        "resources": ["services"],
        "brake": 5,
        "grants": [grant],
        "viewers": ["other/one"],
    }
    config = yaml.safe_load((ROOT / "examples/profiles/config.yaml").read_text())
    config["decorators"][0]["controller"] = str(ROOT / "examples/profiles/decorator.yaml")
    out = tmp_path / "w.yaml"
    out.write_text(yaml.dump({**config, "scopes": [*config["scopes"], scope]}))
    assert adopt(out, OPERATOR).returncode == 0
    other, ours = read_config(str(out)).scopes
    assert len(other.decorators) == 1
    assert ours.brake == "5"
    assert (len(ours.viewers), len(ours.grants), len(ours.resources)) == (3, 4, 5)


def test_two_accounts_that_share_a_role_can_be_adopted_in_turn(tmp_path):
    shared = OPERATOR.replace("{kind: User, name: auditor}", "{kind: ServiceAccount, name: two, namespace: ops}")
    first = adopt(tmp_path / "1.yaml", shared, "--account=ops/manager")
    second = by_name(adopt(tmp_path / "2.yaml", first.stdout, "--account=ops/two").stdout)
    first_rules = by_name(first.stdout)["ClusterRole", "manager-granted"]["rules"]
    assert second["ClusterRole", "manager-granted"]["rules"] == first_rules
    assert second["ClusterRoleBinding", "manager-granted"]["subjects"] == []
    grants = read_config(str(tmp_path / "2.yaml")).scopes[0].grants
    assert [grant.cluster_role for grant in grants] == ["manager-granted"]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (
            "verbs: [list, watch, update]",
            "verbs: list",
            "document 5 (ClusterRole helper-part): Expected `array`, got `str` - at `rules[0].verbs`",
        ),
        ("      serviceAccountName: helper\n", "     serviceAccountName: helper\n", "in document 10 (StatefulSet"),
        ("kind: StatefulSet\n", "", "document 10 (no kind helper)"),
        (OPERATOR, "", "there are no manifests"),
        (OPERATOR, "Error: no such chart", "document 1 (no kind with no name)"),
        ("kind: ClusterRoleBinding", "kind: RoleBinding", "no workload's ServiceAccount has a ClusterRoleBinding"),
    ],
    ids=["a wrong type", "broken YAML", "no kind", "no input", "an error message", "nothing to scope"],
)
def test_bad_manifests_are_named_and_nothing_is_written(tmp_path, old, new, said):
    result = adopt(tmp_path / "w.yaml", OPERATOR.replace(old, new))
    assert (result.returncode, result.stdout, list(tmp_path.iterdir())) == (1, "", [])
    assert said in result.stderr


def test_text_that_is_not_ascii_is_kept_whatever_the_locale(tmp_path):
    env = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    flags = "--scope=w", "--selector=w", "--config-out", tmp_path / "w.yaml"
    assert "# é" in nsgate("adopt", *flags, input=OPERATOR.replace("# kept", "# é"), env=env).stdout


def test_sharded_widens_a_named_lease_says_who_writes_nodes_and_keeps_canaries(tmp_path):
    text = OPERATOR.replace("resources: [leases], verbs", "resources: [leases], resourceNames: [leader], verbs")
    out = tmp_path / "w.yaml"
    first = adopt(out, text, "--sharded")
    wider = {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get", "create", "update"]}
    assert wider in by_name(first.stdout)["ClusterRole", "manager-granted"]["rules"]
    assert "may write nodes, nodes/status, fleets.example.com" in unwrapped(first.stderr)

    # The user adds a canary, which later runs keep, with or without the flag.
    document = yaml.safe_load(out.read_text())
    document["scopes"][0]["viewers"][1]["canaries"] = [{"namespaces": "ring=first", "pods": "track=new"}]
    edited = yaml.safe_dump(document)
    out.write_text(edited)
    for flags in (["--sharded"], []):
        assert (adopt(out, first.stdout, *flags).stdout, out.read_text()) == (first.stdout, edited)
    assert len(read_config(str(out)).scopes[0].sharded) == 2
