"""The positions from which merged watches resume, and how a proxy that stops hands them to another proxy."""

from nsgate.core.model.proxy_reports import ClientId
from nsgate.proxy.clients import Client
from nsgate.proxy.view.resume import Cursor, Position, Positions


def test_a_version_that_a_closed_watch_has_sent_is_not_new_to_its_twin():
    positions = Positions(lambda: 0, names_pod=True)
    with positions.watching("pods 0") as staying:
        with positions.watching("pods 0") as closing:
            closing.highest = 7
        assert [staying.is_first_to_send(version) for version in (7, 8)] == [False, True]


def ended_at(position):
    """Returns the `Positions` of a Pod whose only watch has ended at `position`."""
    positions = Positions(lambda: 0, names_pod=True)
    positions.note_latest("pods 0", position)
    positions.keep_watch("pods 0", position)
    return positions


def test_another_proxy_goes_on_from_the_same_position():
    position = Position("9", {"a": Cursor("7", 2), "b": Cursor("5", 0)}, stranded={"a"}, highest=9)
    [point] = ended_at(position).resume_points()
    successor = Positions(lambda: 0, names_pod=True)
    successor.take_over(point)
    assert successor.get("pods 0", "9") == successor.latest("pods 0") == position


def test_nothing_is_passed_on_for_a_watch_that_is_open_or_has_no_version_to_resume_by():
    assert ended_at(Position("", {"a": Cursor("7", 2)})).resume_points() == []
    positions = ended_at(Position("9", {"a": Cursor("7", 2)}))
    with positions.watching("pods 0"):
        assert positions.resume_points() == []


def new_client():
    return Client(ClientId("a", "system:serviceaccount:ops:operator", "pod"), set, lambda: None)


async def test_the_next_proxy_learns_of_the_writes_whose_events_are_still_to_come():
    stopping, successor = new_client(), new_client()
    stopping.positions = ended_at(Position("9", {"sent": Cursor("9", 1), "unsent": Cursor("5", 0)}))
    stopping.own_writes.track("pods")
    for namespace, version in (("sent", 9), ("unsent", 12)):
        with stopping.own_writes.writing("pods", namespace) as write:
            assert stopping.resume_points() == []
            write.version = version
    [point] = stopping.resume_points()
    successor.take_over(point)
    with successor.own_writes.following("pods") as pending:
        assert [(write.namespace, write.version) for write in pending] == [("unsent", 12)]
