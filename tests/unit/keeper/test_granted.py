"""Which namespaces the keeper records as granted."""

from unittest.mock import Mock

import pytest

from nsgate.core.model.grants import wanted_bindings
from nsgate.core.model.status import Status
from nsgate.keeper.granted import next_record
from nsgate.keeper.grants import Grants
from support import SYSTEM_NS, config, scope_config

GRANTS = [{"clusterRole": "op", "serviceAccount": "x/op"}]
CONFIG = config(scope_config(watch="namespaced", grants=GRANTS, viewers=["x/op"]))
WANTED = wanted_bindings(CONFIG.scopes[0], SYSTEM_NS)


def test_a_namespace_enters_with_all_its_grants_and_stays_while_it_is_served():
    whole = {binding.name: binding.manifest("any") for binding in WANTED}
    first = WANTED[0].name
    stored = {
        "whole": whole,
        "left": whole,
        "partial": {first: whole[first]},
        "edited": {**whole, first: {**whole[first], "subjects": []}},
        "lost": {},
    }
    assert next_record({"lost", "left"}, stored.keys() - {"left"}, WANTED, stored.get) == {"whole", "lost"}


def entries(given, *, decided=True):
    """What a keeper whose cache of RoleBindings has not synced would store, where "old" is recorded and has left."""
    process = Mock(sources=Mock(config=given), system_ns=SYSTEM_NS)
    members = Mock(is_decided=lambda _: decided)
    writer = Mock(entries=[])
    Grants(process, members, writer, Mock(with_grants=lambda _: {"new"}), Mock())
    stored = Status({"granted.a": "old"})
    return {key: value for read in writer.entries for key, value in read(stored).items() if key == "granted.a"}


def test_the_stored_record_stands_until_the_bindings_have_been_listed():
    assert entries(CONFIG) == {}


@pytest.mark.parametrize(("decided", "wanted"), [(True, {"granted.a": "new"}), (False, {})])
def test_a_scope_that_needs_no_binding_records_its_members_once_they_are_known(decided, wanted):
    assert entries(config(scope_config(viewers=["x/op"])), decided=decided) == wanted


def test_a_scope_without_viewers_has_no_record():
    assert entries(config(scope_config(grants=GRANTS))) == {"granted.a": None}
