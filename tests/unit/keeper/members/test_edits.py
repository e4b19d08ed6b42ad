"""Which edits of a scope the brake holds back. The cluster has eight namespaces, all with the label team=yes.

Each test follows an edit from the keeper's verdict, through the status, to the members that every process then sees.
"""

import json
from types import SimpleNamespace
from unittest.mock import Mock

from nsgate.core.model import brake
from nsgate.core.model.names import Names
from nsgate.core.model.status import Status
from nsgate.keeper.members.edits import Edits
from nsgate.keeper.status.writer import TRANSIENT_PREFIXES
from nsgate.keeper.term import Term
from support import config

TEAMS = {f"t{number}": SimpleNamespace(labels={"team": "yes"}) for number in range(8)}
LISTED = {"fromConfigMap": "a"}
TYPO = {"selector": "taem"}


class Keeper:
    """The keeper's `Edits`, with a config, live lists and a status in memory."""

    def __init__(self):
        self.sources = SimpleNamespace(status=Status({}), config=config('{"version": 1, "scopes": []}'))
        self.holding = {}  # the status entries that name the namespaces which hold each kind
        members = Mock()
        members.namespaces.within.return_value = TEAMS
        process = SimpleNamespace(sources=self.sources, system_ns="system", api=None)
        self.edits = Edits(Term(process, members, Mock(), Mock(), Mock()), Status({}))

    def edit(self, lists=(), **scopes):
        """Replaces the live lists and the scopes, and writes the status.

        Returns each scope's number of members, both before and after the status is written.
        """
        sources = self.sources
        entries = [braked_scope(name, keys) for name, keys in scopes.items()]
        lists = {name: Names(text.split()) for name, text in dict(lists).items()}
        sources.written = config(json.dumps({"version": 1, "scopes": entries}))
        sources.lists = dict.fromkeys(sources.written.lists)
        sources.written_lists = {name: lists[name] for name in sources.lists if name in lists}
        self.edits.review_all()
        before = self.members()
        wanted = {key: None for key in sources.status.data if key.startswith(TRANSIENT_PREFIXES)}
        wanted |= {f"list.{name}": " ".join(names.patterns) for name, names in sources.written_lists.items()}
        wanted |= self.holding
        sources.status = Status(sources.status.stored_after(wanted | self.edits.status_entries(sources.status)))
        return before, self.members()

    def members(self):
        in_force, lists = brake.in_force(self.sources.written, self.sources.written_lists, self.sources.status)
        labels = {name: namespace.labels for name, namespace in TEAMS.items()}
        rules = [brake.rule_of(scope, lists) for scope in in_force.scopes]
        return [len(rule.members(labels, "system", self.sources.status)) for rule in rules]


def braked_scope(name, keys):
    """Returns a scope with a brake of 25%. A key that is set to None is left out."""
    scope = {"name": name, "resources": ["pods"], "brake": "25%", **keys}
    return {key: value for key, value in scope.items() if value}


def test_an_edit_is_held_with_keys_that_do_not_go_with_the_old_rule():
    keeper = Keeper()
    keeper.edit({"a": "t*"}, s={"namespaces": LISTED})
    assert keeper.edit(s={"namespaces": TYPO, "failurePolicy": "Fail", "optIn": "restricted"}) == ([8], [8])


def test_a_move_to_a_list_that_comes_later_is_held():
    keeper = Keeper()
    keeper.edit({"a": "t*"}, s={"namespaces": LISTED})
    for lists in ({}, {"b": "t1"}):
        assert keeper.edit(lists, s={"namespaces": {"fromConfigMap": "b"}}) == ([8], [8])


def test_an_edit_that_brings_the_brake_is_not_taken_back():
    keeper = Keeper()
    keeper.edit(s={"namespaces": {"selector": "team"}, "brake": None})
    assert keeper.edit(s={"namespaces": TYPO}) == ([0], [0])


def test_a_held_scope_holds_up_no_opt_out_from_a_list_that_it_shared():
    keeper = Keeper()
    keeper.edit({"a": "t*"}, s={"namespaces": LISTED}, o={"namespaces": LISTED})
    keeper.edit({"a": "t*"}, s={"namespaces": TYPO}, o={"namespaces": LISTED})
    assert keeper.edit({"a": "t* !t1"}, s={"namespaces": TYPO}, o={"namespaces": LISTED})[1] == [7, 7]


def test_objects_move_a_braked_scope_freely_and_an_edit_of_holding_is_held():
    keeper = Keeper()
    on_demand = {"namespaces": {"holding": ["widgets.example.com"]}}
    for holders in ("t0", "t0", " ".join(TEAMS)):
        keeper.holding = {"holding.widgets.example.com": holders, "holding.gadgets.example.com": ""}
        assert keeper.edit(s=on_demand)[1] == [len(holders.split())]
    assert keeper.edit(s=on_demand) == ([8], [8])
    assert keeper.sources.status.change("s") is None
    assert keeper.edit(s={"namespaces": {"holding": ["gadgets.example.com"]}}) == ([8], [8])
    assert keeper.sources.status.change("s").held
