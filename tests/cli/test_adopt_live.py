"""What `adopt --deployment` makes of a cluster's roles and bindings, without a server."""

import pytest
import yaml
from cli.adopting import SECRETS, binding, role, workload

from nsgate.core.base.errors import Problem
from nsgate.core.model.grants import Binding
from nsgate.deploy.adopt import main
from nsgate.deploy.adopt.options import Options, read_flags
from nsgate.deploy.adopt.read import live
from slow.corpus import allows, parse

ACCOUNT = "ops/op"


@pytest.fixture
def adopt(tmp_path):
    def adopted(objects, account=ACCOUNT, deployment=None):
        roles = [obj for obj in objects if obj["kind"].endswith("Role")]
        bindings = [obj for obj in objects if obj["kind"].endswith("Binding")]
        rbac = live.rbac_of({account}, roles, bindings)
        operator = live.LiveOperator({account}, [*rbac, deployment or workload(account)])
        scope = account.partition("/")[2]
        options = Options(scope, "a=b", tmp_path / f"{scope}.yaml", "nsgate-system", read_flags({}))
        text, report = main.adopt_live(operator, options)
        return parse(text), report

    return adopted


def applied(stored, output):
    by_identity = {
        (obj["kind"], obj["metadata"].get("namespace"), obj["metadata"]["name"]): obj for obj in (*stored, *output)
    }
    return list(by_identity.values())


def named_role(objects, name):
    return next(obj for obj in objects if (obj["kind"], obj["metadata"]["name"]) == ("ClusterRole", name))


def test_a_rule_that_was_added_to_the_split_role_joins_the_granted_ones(adopt):
    stored = [role("op", SECRETS), binding("op", ACCOUNT)]
    stored = applied(stored, adopt(stored)[0])
    named_role(stored, "op")["rules"] = role("op", " configmaps get")["rules"]
    output, report = adopt(stored)
    granted = named_role(output, "op-granted")["rules"]
    assert all(any(allows(rule, "", kind, "get") for rule in granted) for kind in ("secrets", "configmaps"))
    assert report.is_confined and not named_role(output, "op")["rules"]


def test_a_neighbour_is_not_adopted_in_place_of_an_account_with_nothing_to_scope(adopt):
    local = {**binding("op", ACCOUNT, meta={"namespace": "ops"}), "kind": "RoleBinding"}
    with pytest.raises(Problem, match="no ClusterRoleBinding names ops/op"):
        adopt([role("op", SECRETS), binding("op", "ops/other"), local])


@pytest.mark.parametrize("group", ["system:serviceaccounts:ops", "system:serviceaccounts", "system:authenticated"])
def test_what_a_group_gives_the_operator_is_in_the_verdict_and_is_not_changed(adopt, group):
    by_group = {**binding("wide"), "subjects": [{"kind": "Group", "name": group}]}
    output, report = adopt([role("op", SECRETS), binding("op", ACCOUNT), role("wide", SECRETS), by_group])
    assert report.verdict == "Open: the operator can still read every Secret."
    assert "wide" not in {obj["metadata"]["name"] for obj in output}


def test_a_role_that_a_scope_grants_to_another_account_is_not_split(adopt):
    grant = Binding("nsgate:own:op:tools:helper", "own", "op", ("tools/helper",), outlasts=True).manifest("team")
    with pytest.raises(Problem, match="scope own grants ClusterRole op to another account"):
        adopt([role("op", SECRETS), binding("op", ACCOUNT), grant])


def test_the_second_operator_on_a_shared_role_has_its_objects_saved_too(adopt, tmp_path):
    stored = [role("op", SECRETS), binding("op", ACCOUNT, "others/second")]
    adopt(applied(stored, adopt(stored)[0]), "others/second")
    assert "Deployment" in (tmp_path / "second.before.txt").read_text()


def test_adopting_again_after_the_other_operator_was_undone_keeps_the_saved_deployment(adopt, tmp_path):
    shipped = [role("op", SECRETS), binding("op", ACCOUNT, "others/second")]
    with_first = applied(shipped, adopt(shipped)[0])
    output, _ = adopt(with_first, "others/second")
    [redirected] = [obj for obj in output if obj["kind"] == "Deployment"]

    adopt(shipped, "others/second", deployment=redirected)
    saved = (tmp_path / "second.before.txt").read_text()
    assert sorted(obj["kind"] for obj in yaml.safe_load_all(saved)) == ["ClusterRole", "Deployment"]
    assert "nsgate" not in saved


def test_the_saved_objects_are_those_of_the_last_run_before_the_adoption_was_applied(adopt, tmp_path):
    adopt([role("op", SECRETS), binding("op", ACCOUNT)])
    adopt([role("op", SECRETS, " configmaps get"), binding("op", ACCOUNT)])
    assert "configmaps" in (tmp_path / "op.before.txt").read_text()
