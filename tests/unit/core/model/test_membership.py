"""Which namespaces the names and globs under `namespaces.names` make members."""

import pytest

from nsgate.core.model.membership import is_member
from support import SYSTEM_NS, config, scope_config


@pytest.mark.parametrize(
    ("names", "members"),
    [
        ([], []),
        (["*"], ["team-a", "team-b"]),
        (["*", "!*-b", SYSTEM_NS], ["team-a"]),
        (["kube-*"], []),
        (["kube-system"], ["kube-system"]),
    ],
)
def test_empty_means_none_and_system_namespaces_need_their_exact_name(names, members):
    scope = config(scope_config(namespaces={"names": names})).scopes[0]
    candidates = ("team-a", "team-b", "kube-system", SYSTEM_NS)
    assert [name for name in candidates if is_member(scope, name, {}, SYSTEM_NS)] == members
