"""What the keeper decides about one object and one binding."""

from unittest.mock import Mock

import pytest

from nsgate.core.kube.discovery import NotServed
from nsgate.core.kube.errors import Forbidden
from nsgate.core.model.grants import listed_finalizers, scope_of, wanted_bindings
from nsgate.keeper.failures import Failures
from nsgate.keeper.patches import Patches
from support import SYSTEM_NS, config, scope_config

GRANTS = [{"clusterRole": "op", "serviceAccount": "x/op"}]


@pytest.mark.parametrize(
    ("key", "value", "where", "change"),
    [
        ("scope.nsgate.dev/a", None, "member", "true"),
        ("scope.nsgate.dev/a", "false", "member", "true"),
        ("scope.nsgate.dev/a", "true", "member", "nothing"),
        ("scope.nsgate.dev/a", "true", "held", "nothing"),
        ("scope.nsgate.dev/a", None, "held", "nothing"),
        ("scope.nsgate.dev/a", "true", "out", None),
        ("scope.nsgate.dev/a", "true", "undecided", "nothing"),
        ("borrowed", None, "member", "true"),
        ("borrowed", "theirs", "member", "nothing"),
        ("borrowed", "theirs", "out", "nothing"),
        ("borrowed", "true", "out", None),
    ],
)
def test_a_stored_object_gets_the_change_that_its_namespace_calls_for(key, value, where, change):
    process = Mock(sources=Mock(config=config(scope_config(tag=f"{key}=true"))))
    members = Mock(is_decided=lambda _: where != "undecided")
    drains = Mock(wants_tags=lambda *_: where == "member", holds=lambda *_: where == "held")
    obj = {"metadata": {"namespace": "ns", "labels": {key: value} if value else None}}
    assert (
        Patches(process, members, Mock(), Mock(), drains, Mock()).changes("configmaps", obj).get(key, "nothing")
        == change
    )


@pytest.mark.parametrize(
    ("keys", "wanted"),
    [
        ({}, []),
        ({"grants": GRANTS}, [("op", 1, True)]),
        ({"watch": "namespaced"}, [("nsgate-read-a", 1, False)]),
        ({"watch": "namespaced", "grants": GRANTS}, [("op", 1, True), ("nsgate-read-a", 2, True)]),
    ],
)
def test_a_member_gets_these_bindings_and_each_is_known_again(keys, wanted):
    bindings = wanted_bindings(config(scope_config(**keys)).scopes[0], SYSTEM_NS)
    assert [(each.role, len(each.accounts), each.outlasts) for each in bindings] == wanted
    for stored in (each.manifest("ns") for each in bindings):
        assert (scope_of(stored), scope_of(stored | {"roleRef": {"kind": "ClusterRole", "name": "x"}})) == ("a", None)


def test_only_listed_finalizers_hold_a_drain():
    [scope] = config(scope_config(drain={"finalizers": ["ray.io/*"]})).scopes
    assert listed_finalizers(scope, ["ray.io/gcs", "rayxio/gcs", "kubernetes"]) == ["ray.io/gcs"]


def test_a_failure_is_logged_once_and_reported_with_its_type_until_it_ends(caplog):
    failures = Failures(writer := Mock(problems=[]), "Watch", "watch")
    for _ in range(2):
        failures.note("pods", Forbidden("no", 403))
        failures.note("widgets", NotServed("absent"))
    assert [(each.type, each.subject) for each in writer.problems[0]()] == [("NotServed", "widgets"), ("Watch", "pods")]
    assert (len(caplog.records), failures.forget("pods"), len(writer.problems[0]())) == (2, True, 1)
