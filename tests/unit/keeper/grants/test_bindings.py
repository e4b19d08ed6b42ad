"""Which RoleBindings a member gets, and which finalizers keep them."""

import pytest

from nsgate.core.model.grants import listed_finalizers, scope_of, wanted_bindings
from support import SYSTEM_NS, config, scope_config

GRANTS = [{"clusterRole": "op", "serviceAccount": "x/op"}]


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
    """`wanted` gives each binding's role, its number of accounts, and whether a finalizer keeps it."""
    bindings = wanted_bindings(config(scope_config(**keys)).scopes[0], SYSTEM_NS)
    assert [(binding.role, len(binding.accounts), binding.outlasts) for binding in bindings] == wanted
    for binding in bindings:
        stored = binding.manifest("ns")
        assert scope_of(stored) == "a"
        assert scope_of(stored | {"roleRef": {"kind": "ClusterRole", "name": "x"}}) is None


def test_only_listed_finalizers_hold_a_drain():
    [scope] = config(scope_config(drain={"finalizers": ["ray.io/*"]})).scopes
    assert listed_finalizers(scope, ["ray.io/gcs", "rayxio/gcs", "kubernetes"]) == ["ray.io/gcs"]
