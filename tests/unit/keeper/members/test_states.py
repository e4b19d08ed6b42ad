"""The states in which a new keeper finds the namespaces, given what the last keeper stored."""

import json
from types import SimpleNamespace
from unittest.mock import Mock

from nsgate.core.model.drain import State
from nsgate.core.model.status import Status
from nsgate.keeper.members.states import NamespaceStates
from support import config, scope_config


def test_a_namespace_that_left_while_no_keeper_ran_drains_and_a_stranger_does_not():
    expected = {
        "stayed": State.MEMBER,
        "joined": State.MEMBER,
        "left": State.DRAINING,
        "draining": State.DRAINING,
        "closing": State.CLOSING,
        "stranger": State.OUT,
    }
    namespaces = {name: SimpleNamespace(uid=name, terminating=False) for name in expected}
    members = Mock(of=lambda _: {"stayed", "joined"}, get=namespaces.get, namespaces=Mock(within=lambda _: namespaces))
    term = Mock(config=config(scope_config(drain={"finalizers": ["example.com/x"]})), members=members)
    entry = {"since": "2026-01-01T00:00:00.000+00:00", "waitingFor": []}
    drains = json.dumps({"draining": entry, "closing": entry})
    stored = Status({"held.a": "stayed left draining deleted", "draining.a": drains})

    states = NamespaceStates(term, stored)

    assert {name: states.state("a", name) for name in expected} == expected
    entries = states.status_entries(stored)
    assert entries["held.a"].split() == ["draining", "joined", "left", "stayed"]
    stored_drains = json.loads(entries["draining.a"])
    assert sorted(stored_drains) == ["closing", "draining", "left"]
    assert stored_drains["draining"] == entry
