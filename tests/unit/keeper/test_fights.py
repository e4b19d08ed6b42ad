"""When the keeper backs off from a correction that keeps being undone, in virtual time."""

from types import SimpleNamespace

import pytest

from nsgate.core.base.errors import Problem
from nsgate.keeper import fights


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(fights, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def correct(tracker, *corrections):
    """Makes each correction to one object, as the keeper does. Raises a Problem if the keeper must back off."""
    for correction in corrections:
        tracker.check("object", correction)
        tracker.note("object", correction)


def test_the_eighth_equal_correction_is_announced_and_the_waits_then_double(clock):
    announced = []
    tracker = fights.Fights(announced.append)
    correct(tracker, *["tag"] * 8)
    for wait in (10, 20, 40):
        clock.now += wait - 1
        with pytest.raises(Problem, match="keeps undoing"):
            correct(tracker, "tag")
        clock.now += 1
        correct(tracker, "tag")
    assert announced == ["object"]


def test_opting_in_and_out_is_no_fight_and_neither_is_a_correction_that_stands(clock):
    announced = []
    tracker = fights.Fights(announced.append)
    correct(tracker, *["tag", "untag"] * 10)
    for _ in range(10):
        clock.now += 30
        correct(tracker, "tag")
    assert announced == []
