import pytest

from nsgate.core.model.clean_up import AFTER_OBJECTS, JUST_IN_CASE, Census, CleanUp


def end_of_wait(patience, census_at):
    """Looks once a second, and returns when the drain may end."""
    clean_up = CleanUp(patience, now=0)
    return next(now for now in range(1000) if not clean_up.seconds_left(census_at(now), now))


@pytest.mark.parametrize(("patience", "seconds"), [(AFTER_OBJECTS, 10), (JUST_IN_CASE, 1)])
def test_a_quiet_namespace_waits_once_for_the_operator_to_begin(patience, seconds):
    assert end_of_wait(patience, lambda _: Census(count=3)) == seconds


def test_the_wait_goes_on_while_objects_vanish_and_not_while_they_appear():
    assert end_of_wait(AFTER_OBJECTS, lambda now: Census(count=max(5 - now // 8, 0))) == 50
    assert end_of_wait(AFTER_OBJECTS, lambda now: Census(count=now)) == 10


def test_a_pod_that_takes_five_minutes_to_stop_is_waited_for():
    def census_at(now):
        return Census(2, ["pods/db-0"]) if now < 300 else Census(1)

    assert end_of_wait(AFTER_OBJECTS, census_at) == 310


@pytest.mark.parametrize(("patience", "seconds"), [(AFTER_OBJECTS, 600), (JUST_IN_CASE, 30)])
def test_an_object_that_never_goes_does_not_hold_the_drain_for_ever(patience, seconds):
    assert end_of_wait(patience, lambda _: Census(1, ["pods/stuck"])) == seconds
