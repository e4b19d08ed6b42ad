"""Whether an operator's cache is fresh enough for a create with a generated name. Time is virtual.

With a stale cache, such a create could repeat one whose answer was lost with another proxy.
"""

import pytest
from unit.proxy.fence.test_state import Proxy

from nsgate.core.model.proxy_reports import PodWatches
from nsgate.proxy.fence.freshness import Freshness

OPEN = PodWatches({"pods 0": None}, ["old"], [])  # another proxy's report that it has a watch of Pods open


@pytest.fixture
def proxy():
    return Proxy()


def freshness(proxy, resource="pods"):
    return proxy.fence.freshness(resource, proxy.clock.now)


def test_a_new_informer_and_one_that_renews_its_watch_may_create_at_once(proxy):
    watch = proxy.open("pods")
    assert freshness(proxy) is Freshness.FRESH
    proxy.fence.closed(watch, failed=False)
    assert freshness(proxy) is Freshness.FRESH
    proxy.open("pods")
    assert freshness(proxy) is Freshness.FRESH


def test_a_cache_is_stale_from_the_loss_of_its_proxy_until_the_watch_is_back_and_has_settled(proxy):
    proxy.fence.peer_reported("other", OPEN)
    proxy.fence.peer_gone("other", fell_silent=True)
    assert (freshness(proxy), freshness(proxy, "services")) == (Freshness.STALE, Freshness.FRESH)
    proxy.wait(5)
    proxy.open("pods")
    sent_too_early = proxy.clock.now
    proxy.wait(0.5)
    assert (proxy.fence.freshness("pods", sent_too_early), freshness(proxy)) == (Freshness.STALE, Freshness.FRESH)


def test_a_watch_on_another_proxy_counts_once_that_proxy_has_reported_since_the_pod_came_here(proxy):
    proxy.fence.peer_reported("other", OPEN)
    proxy.fence.requested()
    proxy.fence.peer_reported("other", OPEN)  # the other proxy may have written this just before it died
    assert freshness(proxy) is Freshness.UNCONFIRMED
    proxy.wait(2)
    proxy.fence.peer_reported("other", OPEN)
    assert freshness(proxy) is Freshness.FRESH


@pytest.mark.parametrize("fell_silent", [True, False])
def test_the_watches_of_a_proxy_that_has_gone_are_stale(proxy, fell_silent):
    proxy.fence.peer_reported("other", OPEN)
    proxy.fence.peer_gone("other", fell_silent=fell_silent)
    assert freshness(proxy) is Freshness.STALE


def test_a_watch_that_is_back_here_does_not_wait_for_a_dead_proxy_to_be_given_up(proxy):
    proxy.fence.peer_reported("other", OPEN)
    proxy.open("pods")
    assert freshness(proxy) is Freshness.STALE
    proxy.wait(0.5)
    assert freshness(proxy) is Freshness.FRESH


def test_a_watch_that_fails_on_this_proxy_refuses_nothing(proxy):
    proxy.fence.closed(proxy.open("pods"), failed=True)
    assert freshness(proxy) is Freshness.FRESH
    proxy.open("pods")
    assert freshness(proxy) is Freshness.FRESH
