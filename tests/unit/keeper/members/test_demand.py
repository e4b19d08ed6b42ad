"""When a namespace goes on and off the list of the namespaces that hold a kind. The tests set the clock."""

import pytest

from nsgate.keeper.members.demand import QUIET_SECONDS, Holders


class Watched:
    """A `Holders` with a clock, and a record of its callbacks. `stored` is the names that the last keeper left."""

    def __init__(self, stored=None):
        self.now = 0
        self.changes = 0
        self.maybe_empty = []
        self.holders = Holders(stored, self._count, self.maybe_empty.append, lambda: self.now)

    def _count(self):
        self.changes += 1

    def list_objects_in(self, *namespaces):
        self.holders.list_began()
        for namespace in namespaces:
            self.holders.object_listed(namespace)
        self.holders.list_ended()


def test_nothing_is_known_before_the_first_list_ends_and_an_empty_list_is_an_answer():
    watched = Watched()
    watched.holders.list_began()
    assert watched.holders.names is None
    watched.holders.list_ended()
    assert (watched.holders.names, watched.changes) == ([], 1)


def test_a_new_keeper_keeps_the_stored_names_and_maybe_empty_those_that_its_list_lacks():
    watched = Watched(frozenset({"kept", "emptied"}))
    assert watched.holders.names == ["emptied", "kept"]
    watched.list_objects_in("kept", "new")
    assert (watched.holders.names, watched.maybe_empty) == (["emptied", "kept", "new"], ["emptied"])
    assert watched.holders.seconds_until_quiet("emptied") == QUIET_SECONDS


def test_an_object_that_comes_and_goes_every_second_changes_the_list_once_each_way():
    watched = Watched(frozenset())
    for second in range(600):
        watched.now = second
        if second % 2:
            watched.holders.object_removed("busy")
            watched.holders.found_empty("busy")
        else:
            watched.holders.object_seen("busy")
    assert (watched.holders.names, watched.changes) == (["busy"], 1)
    watched.now += watched.holders.seconds_until_quiet("busy")
    watched.holders.found_empty("busy")
    assert (watched.holders.names, watched.changes, watched.now) == ([], 2, 599 + QUIET_SECONDS)


@pytest.mark.parametrize("event", [Holders.object_seen, Holders.object_removed])
def test_an_event_during_the_look_outweighs_its_answer(event):
    watched = Watched(frozenset({"a"}))
    watched.now = QUIET_SECONDS
    assert not watched.holders.seconds_until_quiet("a")
    event(watched.holders, "a")
    watched.holders.found_empty("a")
    assert watched.holders.names == ["a"]
