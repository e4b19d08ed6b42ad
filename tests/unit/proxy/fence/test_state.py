"""The fence's rules, one at a time. The tests call a `FenceState` as the proxy would, and set its clock.

A watch's key, such as "pods 0", names its resource and its selectors.
"""

import math
from types import SimpleNamespace

import pytest

from nsgate.proxy.fence.state import FenceState
from nsgate.proxy.fence.timings import Timings
from nsgate.proxy.fence.watch import Absence


class Proxy:
    """One proxy's fence for one Pod. The namespace "old" is served from the start."""

    def __init__(self, clock=None, served=None, names_pod=True):
        self.clock = clock or SimpleNamespace(now=0.0)
        self.served = served or {"old"}
        self.fence = FenceState(
            lambda: self.clock.now, lambda: self.served, lambda _: None, Timings(), names_pod=names_pod
        )

    def join(self, namespace="new"):
        self.served.add(namespace)
        self.fence.moved(namespace)

    def open(self, resource, stage=0):
        """Opens a watch that has already sent the namespace "old"."""
        self.fence.requested()
        return self.fence.opened(f"{resource} 0", stage, ["old"])

    def wait(self, seconds, *, in_touch=True):
        """Lets time pass. `in_touch` says whether the proxy hears from the Pod meanwhile."""
        for _ in range(int(seconds * 2)):
            self.clock.now += 0.5
            if in_touch:
                self.fence.heard()
            self.fence.tick()


@pytest.fixture
def proxy():
    return Proxy()


@pytest.mark.parametrize(("period", "lifted_at"), [(0.3, 0.6), (0.2, 1.6), (0.04, 1.52)])
def test_the_fence_stays_longer_while_writes_may_be_waiting_in_a_rate_limiter(proxy, period, lifted_at):
    """The Pod sends a request every `period` seconds."""
    pods = proxy.open("pods")
    proxy.join()
    proxy.fence.synced(pods, "new", sent_objects=True)
    for number in range(100):
        proxy.clock.now = number * period
        proxy.fence.requested()
        if not proxy.fence.refusal("new"):
            break
    assert proxy.clock.now == pytest.approx(lifted_at)


def test_the_operators_own_kinds_get_their_turn_once_the_others_have_settled_and_writes_pass_from_then(proxy):
    fence = proxy.fence
    pods = proxy.open("pods")
    ingresses = proxy.open("ingresses", stage=1)
    widgets = proxy.open("widgets", stage=2)
    proxy.join()
    fence.deferred(ingresses, "new")
    fence.deferred(widgets, "new")
    assert fence.seconds_until_turn(ingresses, "new") == math.inf and "pods" in fence.refusal("new")

    # The Pods are sent. Once they have settled, it is the Ingresses' turn.
    fence.synced(pods, "new", sent_objects=True)
    assert fence.seconds_until_turn(ingresses, "new") == 0.5
    proxy.wait(0.5)
    assert [fence.seconds_until_turn(watch, "new") for watch in (ingresses, widgets)] == [0, math.inf]

    # Writes pass while the later stages are sent.
    fence.synced(ingresses, "new", sent_objects=True)
    assert (fence.refusal("new"), fence.seconds_until_turn(widgets, "new")) == (None, 0.5)
    assert not fence.has_shown_all("new")
    fence.synced(widgets, "new", sent_objects=True)
    assert fence.refusal("new") is None and fence.has_shown_all("new")


def test_a_namespace_with_nothing_to_send_needs_no_settling(proxy):
    pods = proxy.open("pods")
    proxy.join()
    proxy.fence.synced(pods, "new", sent_objects=False)
    assert proxy.fence.refusal("new") is None


@pytest.mark.parametrize(("failed", "seconds"), [(False, 10), (True, 70)])
def test_a_closed_watch_fences_no_synced_namespace_and_is_forgotten_once_its_pod_has_had_time_to_reopen_it(
    proxy, failed, seconds
):
    proxy.open("secrets")
    proxy.fence.closed(proxy.open("pods"), failed=failed)
    proxy.join()
    proxy.wait(seconds)
    assert (proxy.fence.refusal("old"), proxy.fence.report().watches.keys()) == (None, {"pods 0", "secrets 0"})
    proxy.wait(1)
    assert proxy.fence.report().watches.keys() == {"secrets 0"}


@pytest.mark.parametrize("failed", [False, True])
def test_time_in_which_the_pod_is_not_heard_does_not_count(proxy, failed):
    proxy.fence.closed(proxy.open("pods"), failed=failed)
    proxy.join()
    proxy.wait(3600, in_touch=False)
    proxy.wait(60)
    assert "expected back" in proxy.fence.refusal("new")
    proxy.wait(15)
    assert proxy.fence.refusal("new") is None


def test_callers_that_name_no_pod_are_not_remembered_for_ever():
    proxy = Proxy(names_pod=False)
    proxy.fence.closed(proxy.open("pods"), failed=True)
    proxy.join()
    proxy.wait(601, in_touch=False)
    assert proxy.fence.refusal("new") is None


def test_the_watches_of_a_silent_proxy_count_until_each_has_come_back(proxy):
    other = Proxy(proxy.clock, proxy.served)
    for resource in ("pods", "secrets"):
        other.open(resource)
    proxy.fence.peer_reported("other", other.fence.report())
    proxy.wait(7)
    proxy.fence.peer_gone("other", fell_silent=True)
    proxy.join()
    proxy.wait(600)
    proxy.fence.synced(proxy.open("secrets"), "new", sent_objects=True)
    proxy.wait(200)
    assert "pods" in proxy.fence.refusal("new")
    proxy.fence.synced(proxy.open("pods"), "new", sent_objects=True)
    proxy.wait(0.5)
    assert proxy.fence.refusal("new") is None


def test_a_watch_that_the_api_server_does_not_accept_fences_nothing(proxy):
    proxy.fence.closed(proxy.open("pods"), failed=True)
    proxy.join()
    proxy.fence.abandoned("pods 0")
    assert proxy.fence.refusal("new") is None


def test_a_list_fences_what_it_left_out_and_for_a_watcher_what_joins_before_its_watch(proxy):
    proxy.join("left-out")
    proxy.fence.listed("pods 0", 0, ["old"], {"left-out": "it has just joined"})
    proxy.join()
    assert [bool(proxy.fence.refusal(name)) for name in ("old", "left-out", "new")] == [False, True, False]
    proxy.fence.synced(proxy.open("secrets"), "new", sent_objects=False)
    assert "last list of pods" in proxy.fence.refusal("new")
    proxy.wait(2.5)
    assert proxy.fence.refusal("new") is None


def test_a_pod_that_polls_a_kind_which_it_once_watched_is_not_waited_for_without_end(proxy):
    secrets = proxy.open("secrets")
    proxy.fence.closed(proxy.open("pods"), failed=False)
    proxy.join()
    proxy.fence.synced(secrets, "new", sent_objects=False)
    for _ in range(16):
        proxy.fence.listed("pods 0", 0, ["old", "new"], {})
        proxy.wait(5)
    assert proxy.fence.refusal("new") is None


def test_one_failure_is_forgotten_although_the_watch_is_renewed_every_minute(proxy):
    proxy.fence.closed(proxy.open("pods"), failed=True)
    for _ in range(3):
        watch = proxy.open("pods")
        proxy.wait(60)
        proxy.fence.closed(watch, failed=False)
    assert watch.absence is Absence.ENDED
