"""Which troubles of an operator's Pod last long enough to be reported to `nsgate status`. The tests set the clock."""

import pytest

from nsgate.proxy.fence.troubles import Troubles


class Clock:
    now = 0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def troubles(clock):
    return Troubles(clock)


def reported(troubles, fenced=None):
    return [(trouble.type, trouble.detail) for trouble in troubles.report("viewer", fenced or {})]


def test_a_fence_is_told_of_once_it_has_lasted(clock, troubles):
    fenced = {"a": "your watch of pods is behind"}
    assert reported(troubles, fenced) == []
    clock.now = 15
    assert reported(troubles, {**fenced, "b": "new"}) == [("fenced", "a: its watch of pods is behind")]
    assert reported(troubles) == []


def test_a_read_that_keeps_failing_is_told_of_though_each_try_begins_well(clock, troubles):
    for second in range(16):
        clock.now = second
        assert reported(troubles) == []
        troubles.read_worked("widgets", "a")
        troubles.read_failed("widgets", "a", "500: conversion webhook")
    assert reported(troubles) == [("unreadable", "widgets in a: 500: conversion webhook")]
    troubles.read_worked("widgets", "a")
    assert reported(troubles) == []


def test_two_failures_with_a_recovery_between_them_are_not_one_that_lasts(clock, troubles):
    troubles.read_failed("widgets", "", "503")
    troubles.read_worked("widgets", "")
    clock.now = 30
    troubles.read_failed("widgets", "", "503")
    assert reported(troubles) == []


def test_a_refused_write_lifts_once_and_is_told_of_until_it_is_repeated(clock, troubles):
    troubles.write_refused("secrets", "a")
    clock.now = 100
    assert (troubles.take_lifted(lambda _: False), reported(troubles)) == ([], [])
    assert [troubles.take_lifted(lambda _: True) for _ in range(2)] == [["a"], []]

    # The operator has 30 seconds to repeat the write. A write of another resource does not count.
    clock.now = 129
    assert reported(troubles) == []
    clock.now = 130
    troubles.write_passed("pods", "a")
    assert reported(troubles) == [("unrepeated", "secrets in a")]
    troubles.write_passed("secrets", "a")
    assert reported(troubles) == []


def test_a_refused_deletion_has_the_namespace_shown_anew_and_need_not_be_repeated(clock, troubles):
    troubles.write_refused("configmaps", "a", must_be_repeated=False)
    assert troubles.take_lifted(lambda _: True) == ["a"]
    clock.now = 100
    assert reported(troubles) == []
