"""Which tags the keeper wants on one stored object."""

from unittest.mock import Mock

import pytest

from nsgate.keeper.tags.patcher import Patcher
from support import config, scope_config


@pytest.mark.parametrize(
    ("key", "value", "where", "change"),
    [
        ("scope.nsgate.dev/a", None, "member", "true"),
        ("scope.nsgate.dev/a", "false", "member", "true"),
        ("scope.nsgate.dev/a", "true", "member", "nothing"),
        ("scope.nsgate.dev/a", "true", "held", "nothing"),
        ("scope.nsgate.dev/a", None, "held", "nothing"),
        ("scope.nsgate.dev/a", "true", "shown by the proxy", "nothing"),
        ("scope.nsgate.dev/a", "true", "out", None),
        ("scope.nsgate.dev/a", "true", "undecided", "nothing"),
        ("borrowed", None, "member", "true"),
        ("borrowed", "theirs", "member", "nothing"),
        ("borrowed", "theirs", "out", "nothing"),
        ("borrowed", "true", "out", None),
    ],
)
def test_a_stored_object_gets_the_change_that_its_namespace_calls_for(key, value, where, change):
    """`value` is the label's present value. `change` is its new value, None to remove it, or "nothing"."""
    term = Mock(config=config(scope_config(tag=f"{key}=true")), members=Mock(is_decided=lambda _: where != "undecided"))
    states = Mock(wants_tags=lambda *_: where == "member", is_held=lambda *_: where == "held")
    record = Mock(is_shown=lambda *_: where == "shown by the proxy")
    obj = {"metadata": {"namespace": "ns", "labels": {key: value} if value else None}}
    changes = Patcher(term, states, record).label_changes("configmaps", obj)
    assert changes.get(key, "nothing") == change
