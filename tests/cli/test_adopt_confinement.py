"""Tests how `nsgate adopt` confines an operator: routes, accounts, stored choices, the report, and `--undo`.

The commands run in this process, on small manifests. adopting.py builds those, and explains how rules are written.
"""

import json
from pathlib import Path

import pytest
import yaml
from cli.adopting import RBAC, SECRETS, Adopted, binding, crd, local_role, obj, operator, role, workload

from nsgate.core.base.errors import Problem
from nsgate.core.model import routes
from nsgate.core.model.configfile import read_config
from nsgate.deploy.adopt.identify.profile import profiles
from slow.corpus import gains, run

EVERY_ROUTE = Path(__file__).with_name("every_route.yaml").read_text()


@pytest.fixture
def adopt(tmp_path):
    return lambda manifests, *flags: Adopted(tmp_path, manifests, ["--selector=w=on", "-o", "json", *flags])


def test_wildcards_open_every_route_and_all_but_the_own_registration_are_closed(adopt):
    done = adopt(EVERY_ROUTE)
    closable = [route.name for route in routes.CLOSABLE]
    assert (done.report["closedRoutes"], done.report["openRoutes"]) == (closable, ["own-webhook"])
    assert not gains(done.rights_before, done.rights)
    assert "confined" not in done.report["verdict"].lower()
    assert adopt(done.text).text == done.text


@pytest.mark.parametrize("route", routes.CLOSABLE, ids=lambda route: route.name)
def test_keep_route_keeps_just_that_route(adopt, route):
    done = adopt(operator("* * *"), f"--keep-route={route.name}")
    assert set(done.report["openRoutes"]) - {"own-webhook"} == {route.name}
    assert not done.report["confined"] and not gains(done.rights_before, done.rights)


def test_a_wildcard_subresource_is_no_route(adopt):
    done = adopt(operator(SECRETS, "* */scale get,update"))
    assert (done.report["confined"], done.report["closedRoutes"], done.rights["ops/op", ""]) == (True, [], [])


def test_a_spelled_out_wildcard_keeps_the_verbs_that_are_no_route(adopt):
    done = adopt(operator(SECRETS, "security.openshift.io securitycontextconstraints *"))
    constraints = "security.openshift.io securitycontextconstraints"
    assert [verb for verb in ("get", "use", "patch") if done.may(f"{constraints} {verb}")] == ["get", "use"]


def test_a_right_to_a_named_object_is_kept_unless_the_object_is_nsgates_or_another_role(adopt):
    registrations = "admissionregistration.k8s.io mutatingwebhookconfigurations patch"
    done = adopt(operator(SECRETS, f"{registrations} mine,nsgate", f"{RBAC} clusterroles patch op,admin"))
    assert [done.may(f"{registrations} {name}") for name in ("mine", "nsgate")] == [True, False]
    assert [done.may(f"{RBAC} clusterroles patch {name}") for name in ("op", "admin")] == [True, False]


def test_owns_names_an_object_that_is_not_in_the_input(adopt):
    patch = "apiextensions.k8s.io customresourcedefinitions patch"
    done = adopt(operator(SECRETS, patch), "--owns=customresourcedefinitions/sites.a.io")
    assert (done.may(f"{patch} sites.a.io"), done.may(f"{patch} other.a.io")) == (True, False)
    assert done.scope.adopted[0].owned == {routes.CRDS: ("sites.a.io",)}


def test_another_subject_of_the_role_loses_nothing(adopt):
    manifests = [role("op", SECRETS, " nodes/proxy get"), binding("op", "ops/op", "far/other"), workload("ops/op")]
    done = adopt(manifests)
    for request in (" secrets list", " nodes/proxy get"):
        assert (done.may(request, account="far/other"), done.may(request)) == (True, False)


def test_every_copy_of_an_object_is_confined(adopt):
    hook = {"annotations": {"helm.sh/hook": "pre-install"}}
    hooks = [role("op", SECRETS, " pods list", meta=hook), binding("op", "ops/op", meta=hook)]
    done = adopt([*hooks, *operator(SECRETS)])
    assert (done.rights["ops/op", ""], done.report["confined"]) == ([], True)
    for name in ("op-granted", "op-op-granted"):
        copies = [obj["metadata"].get("annotations", {}) for obj in done.objects if obj["metadata"]["name"] == name]
        assert [annotations.get("helm.sh/hook") for annotations in copies] == ["pre-install", None]
    assert adopt(done.text).text == done.text


def test_accounts_that_do_not_keep_running_are_confined_and_are_no_viewers(adopt):
    accounts = "ops/op", "ops/absent", "ops/operand", "ops/job", "kube-system/autoscaler"
    manifests = [role("op", SECRETS), binding("op", *accounts), obj("ServiceAccount", "operand")]
    done = adopt([*manifests, workload("ops/op"), workload("ops/job", "Job")])
    assert [account for account in accounts if done.may(" secrets list", account=account)] == ["kube-system/autoscaler"]
    assert [grant.service_account for grant in done.scope.grants] == ["ops/job", "ops/op", "ops/operand"]
    assert done.scope.viewers == ("ops/op",)


def test_what_is_left_cluster_wide_is_in_the_verdict(adopt, tmp_path):
    group = {**binding("all"), "subjects": [{"kind": "Group", "name": "system:serviceaccounts:ops"}]}
    by_group = [*operator(" pods list"), role("all", SECRETS), group]
    kept = [*operator(" pods list"), role("all", SECRETS), binding("all", "ops/op")]
    left_out = [*operator(" pods list"), *operator(SECRETS, account="ops/two")]
    for manifests, flag in ((by_group, "--forget"), (kept, "--keep-role=all"), (left_out, "--account=ops/op")):
        assert adopt(manifests, "--forget", flag).report["verdict"] == "Open: the operator can still read every Secret."


@pytest.mark.parametrize(
    ("home", "flags", "keeps"),
    [
        ("ops", [], True),
        ("ops", ["--no-own-namespace"], False),
        ("default", [], False),
        ("kube-system", [], False),
        ("nsgate-system", [], False),
        ("kube-system", ["--own-namespace"], True),
    ],
)
def test_an_operator_keeps_its_own_namespace_unless_it_shares_it(adopt, home, flags, keeps):
    account = f"{home}/op"
    done = adopt(operator(SECRETS, "coordination.k8s.io leases update", account=account), *flags)
    assert done.may(" secrets list", home, account) == keeps
    assert done.may("coordination.k8s.io leases update", home, account)


def test_the_roles_in_kube_system_and_default_give_only_what_the_operator_had(adopt):
    assert {place for _, place in adopt(operator(SECRETS)).rights} == {"", "members", "ops"}
    done = adopt(operator(" configmaps get", " events list,create"))
    client_cas = " configmaps {} extension-apiserver-authentication"
    assert [done.may(client_cas.format(verb), "kube-system") for verb in ("get", "watch")] == [True, False]
    assert [done.may(f" events {verb}", "default") for verb in ("create", "patch", "list")] == [True, False, False]


def test_every_namespaced_object_names_its_namespace(adopt):
    placed = {obj["kind"]: obj for obj in adopt(EVERY_ROUTE).objects if obj["metadata"].get("namespace") == "ops"}
    assert placed.keys() == {"ServiceAccount", "Service", "Deployment", "RoleBinding"}
    assert placed["Service"]["spec"] == {"selector": {"app": "op"}, "ports": [{"port": 443}]}


def test_well_known_and_virtual_kinds_are_known(adopt):
    rules = (
        "cert-manager.io signers approve",
        "monitoring.coreos.com servicemonitors watch",
        "s3.services.k8s.aws buckets get",
    )
    done = adopt(operator(*rules))
    assert (done.report["unknownKinds"], done.may("cert-manager.io signers approve")) == ([], True)


@pytest.mark.parametrize(
    ("manifests", "kinds"),
    [
        (operator(",apiextensions.k8s.io secrets,customresourcedefinitions watch"), ["secrets"]),
        (
            operator("apps,extensions,route.openshift.io deployments,routes watch"),
            ["deployments.apps", "routes.route.openshift.io"],
        ),
        ([*operator("v1.edp.epam.com realms *"), crd("realms.v1.edp.epam.com")], ["realms.v1.edp.epam.com"]),
        (operator("a.io,b.io,c.io,d.io,e.io,,apps sites,pages,deployments,nodes watch"), ["deployments.apps"]),
        (operator("apps/v1,a.io Sites watch", " events create"), ["events"]),
        ([binding("foreign", "ops/op"), workload("ops/op"), crd("backups.velero.io")], ["backups.velero.io"]),
    ],
    ids=[
        "a pair that does not exist",
        "three groups",
        "a group like a version",
        "many groups",
        "nothing valid",
        "a role that is not in the input",
    ],
)
def test_odd_rules_give_a_scope_that_renders(adopt, manifests, kinds):
    done = adopt(manifests)
    assert [resource.name for resource in done.scope.resources] == kinds
    assert "nsgate-adopted-labels" in run("manifests", "-f", done.config.parent)[0]


def test_a_profile_is_chosen_by_the_image_of_every_workload(adopt):
    metal3 = operator(
        "metal3.io baremetalhosts *", " secrets get,update", image="mirror:5000/metal3-io/baremetal-operator:1"
    )
    assert adopt([*metal3, *operator(SECRETS, account="ops/two")]).report["profile"] is None
    scope = adopt(metal3).scope
    assert scope.drain.finalizers == profiles()["metal3"].finalizers
    assert [resource.name for resource in scope.resources if resource.finalizers] == ["secrets"]


def test_a_profile_chooses_the_kinds_that_hold_a_drain(adopt):
    done = adopt(operator(" services watch", "networking.k8s.io ingresses watch"), "--profile=traefik")
    assert done.scope.drain_objects == ("ingresses.networking.k8s.io",)


def test_a_profile_can_let_a_namespace_leave_at_once(adopt):
    exporter = operator(" services list,watch", image="registry.k8s.io/kube-state-metrics/kube-state-metrics:v2.20.0")
    assert adopt(exporter).scope.drain_objects == ()


def test_the_report_says_when_kubectl_needs_two_runs(adopt, tmp_path):
    definition = crd("settings.example.com")
    definition["spec"]["names"]["kind"] = "Setting"
    setting = {"apiVersion": "example.com/v1", "kind": "Setting", "metadata": {"name": "op", "namespace": "ops"}}
    report = tmp_path / "scopes/w.report.txt"
    adopt([definition, *operator(SECRETS)])
    assert "CRDs must be installed first" not in report.read_text()
    adopt([definition, setting, *operator(SECRETS)])
    assert "CRDs must be installed first" in report.read_text()


def test_sharded_refuses_an_account_that_serves_a_webhook_unless_told(adopt, tmp_path):
    with pytest.raises(Problem, match=r"ops/op serves ValidatingWebhookConfiguration op.*--shard-webhooks"):
        adopt(EVERY_ROUTE, "--sharded")
    assert not (tmp_path / "scopes").exists()
    assert adopt(EVERY_ROUTE.replace("selector: {app: op}", "selector: {app: other}"), "--sharded").scope.sharded
    assert adopt(EVERY_ROUTE, "--shard-webhooks").scope.sharded
    assert not adopt(EVERY_ROUTE, "--no-sharded", "--no-shard-webhooks").scope.sharded


def test_a_second_run_needs_no_flag_and_forget_drops_them(adopt, tmp_path):
    # The role gets an unknown API group and the subject loses its namespace, which two of the flags then settle.
    text = EVERY_ROUTE.replace('["*"], resources', '["*", a.io], resources').replace(", namespace: ops}]", "}]")
    flags = "--keep-route=volumes", "--no-own-namespace", "--webhooks", "--cluster-scoped=fleets.a.io"
    first = adopt(text, *flags, "--operator-namespace=ops", "--sharded", "--shard-webhooks", "--profile=kuberay")
    stored = first.config.read_text()
    again = Adopted(tmp_path, text, [])
    assert (again.text, again.config.read_text()) == (first.text, stored)

    # A new flag adds to the stored choices, and --forget drops them.
    assert adopt(text, "--keep-route=bind").scope.adopted[0].choices.keep_routes == ("bind", "volumes")
    forgotten = adopt(text, "--forget", "--no-sharded", "--operator-namespace=ops")
    assert forgotten.report["openRoutes"] == ["own-webhook"]


@pytest.mark.parametrize(
    ("flag", "said"),
    [
        ("--keep-route=volume", '--keep-route: "volume" is not a route; did you mean "volumes"?'),
        ("--owns=secrets/x", '--owns: "secrets" is not a resource that an operator can own'),
        ("--owns=clusterroles/nsgate-keeper", "one of nsgate's own names"),
        (
            "--profile=nope",
            "there are cert-manager, kube-state-metrics, kuberay, metal3, sealed-secrets, traefik and none",
        ),
        ("--cluster-scoped=secrets", '--cluster-scoped: "secrets" is namespaced'),
        ("--namespaced=Deployment", '--namespaced: "deployment" is a kind'),
        ("--operator-namespace=Ops", '--operator-namespace: "Ops" is not a name'),
        ("--account=ops/nobody", "they name ops/op"),
        ("--keep-role=po", "they bind op"),
        ("--scope=W", "--scope: name:"),
        ("--undo", "records no adoption"),
    ],
)
def test_a_bad_flag_is_named_and_nothing_is_written(adopt, tmp_path, flag, said):
    with pytest.raises(Problem) as refusal:
        adopt(operator(SECRETS), flag)
    assert said in str(refusal.value) and not (tmp_path / "scopes").exists()


def test_a_scope_that_tags_goes_on_tagging_and_each_undo_leaves_what_was_there(adopt, tmp_path):
    def undo(*flags):
        run("adopt", "--undo", "--scope=w", f"--config-out={config}", *flags)
        return read_config(str(config)).scope("w")

    scope = {"name": "w", "namespaces": {"selector": "w=on"}, "resources": ["configmaps"], "tag": "a.io/x=y"}
    config = tmp_path / "scopes/w.yaml"
    config.parent.mkdir()
    original = {"version": 1, "scopes": [scope]}
    config.write_text(json.dumps(original))

    # Two operators are adopted into the existing scope.
    adopt(operator(" configmaps,secrets,services *"))
    both = adopt(operator(" services,pods *", account="far/two"), "--keep-route=crds").scope
    assert (both.tagged, both.namespaced) == (("configmaps",), ("secrets", "services", "pods"))
    assert [(adoption.name, adoption.choices.keep_routes) for adoption in both.adopted] == [
        ("w", ()),
        ("w.2", ("crds",)),
    ]

    # They are undone one at a time.
    with pytest.raises(Problem, match="--account ops/op or far/two"):
        undo()
    rest = undo("--account=ops/op")
    assert rest.viewers == ("far/two",)
    assert rest.namespaced == rest.drain_objects == ("services", "pods")
    undo()
    assert (yaml.safe_load(config.read_text()), list(config.parent.iterdir())) == (original, [config])


def test_the_report_begins_with_the_verdict_fits_a_terminal_and_is_kept_beside_the_config(adopt, tmp_path):
    as_json = adopt(EVERY_ROUTE)
    as_text = Adopted(tmp_path, EVERY_ROUTE, [])
    lines = as_text.stderr.splitlines()
    assert lines[0] == as_json.report["verdict"]
    assert [line for line in lines if len(line) > 80 and len(line.split()) > 1] == []
    assert as_text.config.with_name("w.report.txt").read_text() == as_text.stderr
    assert json.loads(as_text.config.with_name("w.report.json").read_text()) == as_json.report


def test_a_role_that_only_a_hook_binds_is_not_granted_for_good(adopt):
    hook = {"annotations": {"helm.sh/hook": "pre-delete"}}
    adopted = adopt([*operator(SECRETS), binding("cluster-admin", "ops/op", meta=hook)])
    assert [grant.cluster_role for grant in adopted.scope.grants] == ["op-granted"]
    hooks = {
        obj["roleRef"]["name"]: obj["metadata"].get("annotations")
        for obj in adopted.objects
        if obj["kind"] == "RoleBinding"
    }
    assert hooks == {"op-granted": None, "cluster-admin-confined-granted": hook["annotations"]}
    assert adopt(adopted.text).text == adopted.text


@pytest.mark.parametrize(
    ("more", "verdict"),
    [
        (local_role("kube-system", SECRETS), "Scoped, but the operator can also reach the Secrets of kube-system."),
        (local_role("other", "batch jobs create"), "Scoped, but the operator can also reach the Secrets of other."),
        (local_role("kube-system", "coordination.k8s.io leases *"), "Confined"),
        (local_role("ops", SECRETS), "Confined"),
    ],
)
def test_the_verdict_counts_what_is_left_within_namespaces(adopt, more, verdict):
    assert adopt([*operator(SECRETS), *more]).report["verdict"].startswith(verdict)


def test_a_role_of_its_own_loses_its_routes_and_nothing_else(adopt):
    adopted = adopt([*operator(SECRETS), *local_role("ops", "* * *")])
    assert adopted.report["confined"] and adopted.may("apps deployments delete", "ops")
    assert not adopted.may(" serviceaccounts impersonate", "ops") and not adopted.may(f"{RBAC} roles escalate", "ops")


def test_a_second_run_keeps_nsgates_namespace_and_a_grant_of_the_users(adopt):
    first = adopt(operator(SECRETS), "--namespace=gate")
    stored = yaml.safe_load(first.config.read_text())
    stored["scopes"][0]["grants"].append({"clusterRole": "extra", "serviceAccount": "ops/op"})
    first.config.write_text(json.dumps(stored))
    second = adopt(operator(SECRETS))
    assert second.text == first.text and "nsgate-proxy.gate.svc" in second.text
    assert {grant.cluster_role for grant in second.scope.grants} == {"op-granted", "extra"}


def test_an_operator_under_a_new_account_is_told_that_it_has_none_of_the_stored_choices(adopt):
    adopt(operator(SECRETS), "--no-own-namespace")
    assert "--undo --account ops/op" in " ".join(adopt(operator(SECRETS, account="ops/renamed")).stderr.split())
