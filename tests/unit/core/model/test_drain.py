"""The decisions of a drain, as pure functions: a namespace's next state, and what the drain waits for."""

import itertools

import pytest

from nsgate.core.kube.terminating import Remains
from nsgate.core.model.drain import (
    CheckResult,
    Facts,
    State,
    Wait,
    is_operators,
    may_hold_others_finalizers,
    next_state,
    possibly_left,
    ways_on,
    what_to_wait_for,
)
from support import config, scope_config

# The columns are: the state; whether the namespace is a member; the other facts, where "ending" means that the
# namespace is being deleted; the result of checking its objects, or "-" if they were not checked; and the next state.
TABLE = """
    OUT       member   drains         -          MEMBER
    OUT       left     drains         -          OUT
    MEMBER    left     drains         -          DRAINING
    MEMBER    left     grants         -          OUT
    MEMBER    unknown  drains         -          MEMBER
    DRAINING  unknown  drains         CLEAR      DRAINING
    DRAINING  left     drains         BLOCKED    DRAINING
    DRAINING  left     drains         CLEAR      CLOSING
    DRAINING  left     drains         CUT_SHORT  OUT
    DRAINING  left     grants         -          OUT
    DRAINING  member   drains         -          MEMBER
    CLOSING   left     drains         -          CLOSING
    CLOSING   left     drains         CLEAR      OUT
    CLOSING   left     drains         BLOCKED    REOPENED
    CLOSING   member   drains         -          MEMBER
    CLOSING   left     drains,ending  -          DRAINING
    REOPENED  left     drains         BLOCKED    REOPENED
    REOPENED  left     drains         CLEAR      CLOSING
    REOPENED  left     drains         CUT_SHORT  OUT
    MEMBER    member   ending         -          MEMBER
    MEMBER    member   grants,ending  -          DRAINING
    OUT       unknown  grants,ending  -          DRAINING
    OUT       left     drains,ending  -          OUT
    DRAINING  member   grants,ending  BLOCKED    DRAINING
    DRAINING  member   grants,ending  CLEAR      RELEASED
    DRAINING  left     drains,ending  CUT_SHORT  RELEASED
    RELEASED  member   drains,ending  -          RELEASED
"""


@pytest.mark.parametrize("row", [" ".join(line.split()) for line in TABLE.strip().splitlines()])
def test_each_state_leads_where_the_table_says(row):
    before, member, facts, check, after = row.split()
    given = {"drains": "drains" in facts, "grants": "grants" in facts, "terminating": "ending" in facts}
    member = {"member": True, "left": False, "unknown": None}[member]
    assert next_state(State[before], Facts(member, **given), CheckResult.__members__.get(check)) is State[after]


def test_without_a_look_a_second_review_changes_nothing():
    all_facts = itertools.product((True, False, None), (True, False), (True, False), (True, False))
    for state, values in itertools.product(State, all_facts):
        facts = Facts(*values)
        once = next_state(state, facts)
        assert next_state(once, facts) is once


@pytest.mark.parametrize(
    ("facts", "wait"),
    [
        ("", Wait.EVERYTHING),
        ("guards_objects operator_away", Wait.EVERYTHING),
        ("expired", Wait.NOTHING),
        ("released", Wait.NOTHING),
        ("guards_objects expired", Wait.OWN_OBJECTS),
        ("guards_objects released", Wait.OWN_OBJECTS),
        ("guards_objects expired operator_away", Wait.OWN_OBJECTS),
        ("guards_objects released operator_away", Wait.NOTHING),
    ],
)
def test_only_a_release_with_the_operator_away_gives_up_on_its_objects(facts, wait):
    given = {name: name in facts.split() for name in ("guards_objects", "expired", "released", "operator_away")}
    assert what_to_wait_for(**given) is wait


BINDINGS = "rolebindings.rbac.authorization.k8s.io"
OPENSHIFT = {"annotations": {"openshift.io/internal-registry-auth-token.service-account": "app"}}


@pytest.mark.parametrize(
    ("resource", "name", "meta", "holds"),
    [
        ("serviceaccounts", "default", {}, False),
        ("serviceaccounts", "builder", {}, False),
        ("serviceaccounts", "deployer", {}, False),
        ("serviceaccounts", "app", {}, True),
        ("configmaps", "kube-root-ca.crt", {}, False),
        ("configmaps", "openshift-service-ca.crt", {}, False),
        ("configmaps", "nsgate-ca", {}, False),
        ("configmaps", "default", {}, True),
        ("secrets", "builder-dockercfg-x7k2p", {}, False),
        ("secrets", "default-token-x7k2p", {}, False),
        ("secrets", "app-dockercfg-x7k2p", OPENSHIFT, False),
        ("secrets", "app-dockercfg-x7k2p", {}, True),
        ("secrets", "password", OPENSHIFT, True),
        (BINDINGS, "system:image-pullers", {}, False),
        (BINDINGS, "nsgate:a:nsgate-read-a", {"labels": {"nsgate.dev/grant": "a"}}, False),
        (BINDINGS, "team", {}, True),
        ("events", "any", {}, False),
        ("services", "kubernetes", {"namespace": "default"}, False),
        ("services", "kubernetes", {}, True),
        ("widgets.example.com", "default", {}, True),
        ("widgets.example.com", "w", {"labels": {"instance": "ours"}}, True),
        ("widgets.example.com", "w", {"labels": {"instance": "theirs"}}, False),
    ],
)
def test_what_the_platform_or_another_operator_owns_holds_no_drain(resource, name, meta, holds):
    [scope] = config(scope_config(resources=["widgets.example.com"], tag="instance=ours")).scopes
    assert is_operators(scope, resource, {"name": name, "namespace": "team", **meta}) == holds


@pytest.mark.parametrize(
    ("keys", "facts", "said"),
    [
        ({"viewers": ["x/op"]}, "holds_objects", "`nsgate release a team`, which replaces the operator's Pods"),
        ({}, "holds_objects", "stop the operator and run `nsgate release a team --operator-stopped`"),
        ({}, "", "let the operator finish, opt the namespace in again, or run `nsgate release a team`"),
        ({}, "terminating", "let the operator finish, or run `nsgate release a team`"),
    ],
)
def test_a_drain_names_the_ways_on_that_would_work(keys, facts, said):
    [scope] = config(scope_config(**keys)).scopes
    assert said in ways_on(scope, "team", holds_objects=facts == "holds_objects", terminating=facts == "terminating")


@pytest.mark.parametrize(
    ("remains", "left"),
    [
        (None, ["secrets"]),
        (Remains([], [], [], False), ["secrets"]),
        (Remains(["nsgate.dev/grant"], [BINDINGS], ["Failed to delete"], True), ["secrets"]),
        (Remains(["nsgate.dev/grant", "a/b"], [BINDINGS, "secrets"], [], False), ["secrets"]),
        (Remains(["nsgate.dev/grant", "a/b"], [BINDINGS, "services"], ["Discovery failed"], False), []),
    ],
    ids=["no report yet", "a report on Pods alone", "a failed deletion", "named", "not named"],
)
def test_an_unread_kind_is_gone_only_when_a_report_on_all_kinds_leaves_it_out(remains, left):
    assert possibly_left(["secrets"], remains) == left


@pytest.mark.parametrize(
    ("remains", "may_hold"),
    [
        (None, True),
        (Remains([], ["pods"], [], False), True),
        (Remains(["nsgate.dev/grant"], [BINDINGS], ["Failed to delete"], True), True),
        (Remains(["nsgate.dev/grant", "a/b"], [BINDINGS, "secrets"], [], False), True),
        (Remains(["nsgate.dev/grant"], [BINDINGS], [], False), False),
    ],
    ids=["no report yet", "a report on Pods alone", "a failed deletion", "another's", "only the grants'"],
)
def test_a_removed_grant_is_needed_until_a_report_on_all_kinds_names_no_other_finalizer(remains, may_hold):
    assert may_hold_others_finalizers(remains) == may_hold
