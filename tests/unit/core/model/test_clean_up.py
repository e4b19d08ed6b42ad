"""How long a drain waits for an operator's clean-up. Each test gives the namespace's objects as a function of time."""

import pytest

from nsgate.core.model.clean_up import Census, CleanUp


def wait(census_at, *, is_expected=True):
    """Takes a census each second. Returns the second at which the drain may end, and whether the limit ended it."""
    clean_up = CleanUp(0, is_expected=is_expected)
    end = next(now for now in range(1000) if not clean_up.seconds_left(census_at(now), now))
    return end, clean_up.is_cut_short


def holding(numbers):
    return Census({f"uid-{number}" for number in numbers})


@pytest.mark.parametrize(("is_expected", "seconds"), [(True, 10), (False, 1)])
def test_a_quiet_namespace_waits_once_for_the_operator_to_begin(is_expected, seconds):
    assert wait(lambda _: holding(range(3)), is_expected=is_expected) == (seconds, False)


def test_the_wait_goes_on_while_objects_vanish_and_not_while_they_appear():
    assert wait(lambda now: holding(range(5 - now // 8))) == (50, False)
    assert wait(lambda now: holding(range(now))) == (10, False)


def test_a_creation_does_not_hide_a_deletion():
    assert wait(lambda now: holding([min(now, 30)])) == (40, False)


@pytest.mark.parametrize("is_expected", [True, False], ids=["during the drain", "just before the opt-out"])
def test_a_pod_that_takes_five_minutes_to_stop_is_waited_for(is_expected):
    def census_at(now):
        return Census({"pod", "claim"}, ["pods/db-0"]) if now < 300 else Census({"claim"})

    assert wait(census_at, is_expected=is_expected) == (310, False)


def test_an_object_that_never_goes_does_not_hold_the_drain_for_ever():
    assert wait(lambda _: Census({"pod"}, ["pods/stuck"])) == (600, True)
