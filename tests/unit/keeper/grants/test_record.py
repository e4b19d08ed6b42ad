"""Which namespaces the keeper records as granted."""

from unittest.mock import Mock

import pytest

from nsgate.core.model.grants import wanted_bindings
from nsgate.core.model.status import Status
from nsgate.keeper.grants.reconciler import Grants
from nsgate.keeper.grants.record import next_record
from support import SYSTEM_NS, config, scope_config

GRANTS = [{"clusterRole": "op", "serviceAccount": "x/op"}]
CONFIG = config(scope_config(watch="namespaced", grants=GRANTS, viewers=["x/op"]))
WANTED = wanted_bindings(CONFIG.scopes[0], SYSTEM_NS)


def test_a_namespace_enters_with_all_its_grants_and_stays_while_it_is_served():
    complete = {binding.name: binding.manifest("any") for binding in WANTED}
    first = WANTED[0].name
    stored = {
        "complete": complete,
        "left": complete,
        "partial": {first: complete[first]},
        "edited": {**complete, first: {**complete[first], "subjects": []}},
        "lost": {},
    }
    recorded = {"lost", "left"}
    served = stored.keys() - {"left"}
    assert next_record(recorded, served, WANTED, stored.get) == {"complete", "lost"}


def entries(given, *, decided=True):
    """Returns the change to the record that a keeper wants before it has listed the RoleBindings.

    The stored record names "old", which has left. The only member is "new".
    """
    term = Mock(config=given, process=Mock(system_ns=SYSTEM_NS), members=Mock(is_decided=lambda _: decided))
    grants = Grants(term, Mock(keeping_grants=lambda _: {"new"}), Mock())
    wanted = grants.status_entries(Status({"granted.a": "old"}))
    return {key: value for key, value in wanted.items() if key == "granted.a"}


def test_the_stored_record_stands_until_the_bindings_have_been_listed():
    assert entries(CONFIG) == {}


@pytest.mark.parametrize(("decided", "wanted"), [(True, {"granted.a": "new"}), (False, {})])
def test_a_scope_that_needs_no_binding_records_its_members_once_they_are_known(decided, wanted):
    assert entries(config(scope_config(viewers=["x/op"])), decided=decided) == wanted


def test_a_scope_without_viewers_has_no_record():
    assert entries(config(scope_config(grants=GRANTS))) == {"granted.a": None}
