"""Tests `nsgate adopt` on roles that it cannot change or see, on rights that an operator could pass on, and on
operators that need no grant. adopting.py has the helpers, and explains how rules are written.
"""

import pytest
from cli.adopting import RBAC, SECRETS, Adopted, binding, local_role, obj, operator, role, workload

from nsgate.core.base.errors import Problem
from nsgate.core.model.configfile import read_config
from slow.corpus import gains, parse, run

BINDS = f"{RBAC} rolebindings create"
IMPERSONATES = " serviceaccounts impersonate"


@pytest.fixture
def adopt(tmp_path):
    return lambda manifests, *flags: Adopted(tmp_path, manifests, ["--selector=w=on", "-o", "json", *flags])


def at_home(name, *accounts):
    """A RoleBinding to a ClusterRole, in the operator's own namespace."""
    return {**binding(name, *accounts, meta={"namespace": "ops"}), "kind": "RoleBinding"}


def aggregated(*rules):
    """The ClusterRole "whole", and the ClusterRole "part" from which it aggregates these rules."""
    return [selecting({"part": "yes"}), role("part", *rules, meta={"labels": {"part": "yes"}})]


def selecting(labels, name="whole", meta=None):
    """A ClusterRole that aggregates the ClusterRoles with these labels."""
    return obj("ClusterRole", name, meta, aggregationRule={"clusterRoleSelectors": [{"matchLabels": labels}]})


def installed(done):
    """The names of the objects that `nsgate manifests` renders for an adoption's config."""
    return {found["metadata"]["name"] for found in parse(run("manifests", "-f", done.config)[0])}


@pytest.mark.parametrize("bind", [binding, at_home], ids=["cluster-wide", "at home"])
@pytest.mark.parametrize("name", ["cluster-admin", "admin", "edit", "whole", "shared"])
def test_a_role_that_cannot_be_changed_loses_its_routes_unless_they_are_kept(adopt, bind, name):
    roles = [*aggregated(SECRETS, IMPERSONATES), role("shared", SECRETS, IMPERSONATES)]
    manifests = [*operator(" pods list"), *roles, bind(name, "ops/op", "far/other")]
    closed = adopt(manifests)
    assert (closed.report["confined"], closed.report["openRoutes"]) == (True, [])
    assert "impersonate" in closed.report["closedRoutes"]
    assert adopt(closed.text).text == closed.text
    [original] = [found for found in closed.objects if found["metadata"]["name"] == name and "roleRef" in found]
    assert "other" in [subject["name"] for subject in original["subjects"]]
    assert adopt(manifests, "--keep-route=impersonate").report["openRoutes"] == ["impersonate"]


def test_cluster_admin_is_split_as_a_wildcard_is(adopt):
    wildcard = adopt(operator("* * *"))
    done = adopt([binding("cluster-admin", "ops/op"), workload("ops/op")])
    assert not gains(done.rights_before, done.rights)
    assert done.rights["ops/op", "members"] == [
        rule for rule in wildcard.rights["ops/op", "members"] if rule["verbs"] != ["bind"]
    ]
    assert done.may(" nodes list") and not done.may(" secrets list")
    assert [grant.cluster_role for grant in done.scope.grants] == ["cluster-admin-confined-granted"]


def test_a_grant_that_kept_a_route_is_replaced_when_the_output_is_adopted_again(adopt):
    kept = adopt([*operator(SECRETS), binding("edit", "ops/op")], "--keep-route=impersonate")
    assert "edit" in [grant.cluster_role for grant in kept.scope.grants]
    closed = adopt(kept.text, "--forget")
    assert closed.report["confined"] and "edit" not in [grant.cluster_role for grant in closed.scope.grants]


def test_a_substitute_role_takes_no_name_that_the_input_has(adopt):
    done = adopt([*operator(SECRETS), role("edit-confined", " pods get"), binding("edit", "ops/op")])
    assert "edit-confined-2-granted" in [grant.cluster_role for grant in done.scope.grants]


def test_another_account_that_shares_a_role_with_the_operator_loses_nothing(adopt):
    local, bound = local_role("ops", SECRETS, IMPERSONATES)
    bound["subjects"].append({"kind": "ServiceAccount", "namespace": "far", "name": "other"})
    done = adopt([*operator(" pods list"), local, bound])
    assert done.may(" secrets list", "ops") and not done.may(IMPERSONATES, "ops")
    assert done.may(IMPERSONATES, "ops", "far/other")


@pytest.mark.parametrize(
    ("manifests", "is_guarded"),
    [
        (operator(SECRETS, BINDS), False),
        (operator(SECRETS, " namespaces patch"), False),
        (operator(BINDS, " namespaces patch"), True),
        (operator(f"{RBAC} roles update", " namespaces/finalize update"), True),
        (operator(BINDS, f"{RBAC} clusterroles bind edit"), True),
        ([*operator(SECRETS), *local_role("ops", "* * *")], True),
        ([*operator(BINDS), *operator(" namespaces patch", account="ops/two")], True),
        ([*operator(SECRETS), binding("foreign", "ops/op")], True),
        ([*operator(SECRETS), *aggregated(SECRETS), at_home("whole", "ops/op")], True),
        ([*operator(SECRETS), binding("view", "ops/op")], False),
    ],
)
def test_a_policy_guards_bindings_only_for_an_operator_that_could_pass_a_route_on(adopt, manifests, is_guarded):
    assert ("nsgate-adopted.w.1.bound-cluster-roles" in installed(adopt(manifests))) == is_guarded


def test_an_operands_account_with_a_route_in_the_operators_namespace_is_confined_too(adopt):
    harmless = adopt([*operator(SECRETS), *local_role("ops", SECRETS, subject="ops/operand")])
    assert harmless.scope.adopted[0].accounts == ("ops/op",)
    manifests = [*operator(SECRETS), *local_role("ops", " * *", subject="ops/operand")]
    done = adopt(manifests)
    assert done.may(" secrets get", "ops", "ops/operand") and not done.may(IMPERSONATES, "ops", "ops/operand")
    assert done.scope.adopted[0].accounts == ("ops/op", "ops/operand")
    assert [grant.service_account for grant in done.scope.grants] == ["ops/op"]
    assert adopt(manifests, "--account=ops/op").report["openRoutes"] == ["namespace-labels", "impersonate"]


def test_an_operator_with_routes_and_nothing_to_grant_has_them_closed_and_is_told_so(adopt, tmp_path):
    manifests = [*operator(" users impersonate", " nodes get"), *local_role("ops", SECRETS)]
    done = adopt(manifests)
    assert done.report["verdict"] == "Confined: the operator is held to its own RoleBindings, and has no route out."
    assert (done.may(" users impersonate"), done.may(" nodes get")) == (False, True)
    assert (done.scope.grants, done.scope.viewers) == ((), ())
    assert workload("ops/op") in done.objects
    assert installed(done).isdisjoint({"nsgate-proxy", "nsgate-controller", "nsgate-webhook"})
    assert adopt(done.text).text == done.text
    assert "Opt in" not in Adopted(tmp_path, manifests, []).stderr
    run("adopt", "--undo", "--scope=w", f"--config-out={done.config}")
    assert read_config(str(done.config)).scopes == ()


def test_an_operator_with_nothing_to_grant_adds_no_kind_to_a_shared_scope_and_blocks_its_undo(adopt):
    first = adopt(operator(SECRETS, account="far/two")).scope
    done = adopt(operator(" users impersonate"))
    assert (done.scope.resources, done.scope.drain) == (first.resources, first.drain)
    with pytest.raises(Problem, match="ops/op still uses it"):
        run("adopt", "--undo", "--scope=w", f"--config-out={done.config}", "--account=far/two")


def test_an_operator_with_no_route_and_nothing_to_grant_is_refused(adopt):
    with pytest.raises(Problem, match="render the operator for all namespaces"):
        adopt(operator(" nodes get"))


def missing_role(name):
    """A RoleBinding in the operator's namespace to a Role that is not in the input."""
    bound = at_home(name, "ops/op")
    bound["roleRef"]["kind"] = "Role"
    return bound


TO_EDIT = {f"{RBAC}/aggregate-to-edit": "true"}
INNER = selecting({"elsewhere": "yes"}, "inner", {"labels": {"part": "yes"}})


@pytest.mark.parametrize(
    ("more", "unknown"),
    [
        ([binding("foreign", "ops/op")], "ClusterRole foreign"),
        ([at_home("foreign", "ops/op")], "ClusterRole foreign"),
        ([missing_role("foreign")], "Role foreign"),
        ([missing_role("view")], "Role view"),
        ([selecting({"elsewhere": "yes"}), binding("whole", "ops/op")], "ClusterRole whole-granted"),
        ([*aggregated(SECRETS), INNER, at_home("whole", "ops/op")], "ClusterRole whole"),
        (
            [selecting(TO_EDIT), role("part", SECRETS, meta={"labels": TO_EDIT}), at_home("whole", "ops/op")],
            "ClusterRole whole",
        ),
    ],
    ids=["granted", "at home", "a Role", "a Role named view", "no part", "a part with no part", "Kubernetes' parts"],
)
def test_the_verdict_is_not_confined_while_the_input_lacks_rules_of_a_role(adopt, more, unknown):
    first = adopt([*operator(SECRETS), *more])
    for report in (first.report, adopt(first.text).report):
        assert report["verdict"] == f"Scoped, but a route may be open: the input lacks rules of {unknown}."
        assert report["unknownRoles"] == [unknown]
        assert not report["confined"]


@pytest.mark.parametrize(
    "more",
    [
        binding("view", "ops/op"),
        at_home("view", "ops/op"),
        binding("system:auth-delegator", "ops/op"),
        missing_role("extension-apiserver-authentication-reader"),
    ],
)
def test_kubernetes_well_known_roles_are_known(adopt, more):
    assert adopt([*operator(SECRETS), more]).report["verdict"].startswith("Confined")


def test_an_unknown_role_that_stays_bound_cluster_wide_leaves_the_operator_open(adopt):
    done = adopt([*operator(SECRETS), binding("foreign", "ops/op")], "--keep-role=foreign")
    assert done.report["verdict"] == "Open: the operator keeps rights in every namespace."
