"""How long the proxy holds a list of an operator's own kind, so that the operator first sees the other kinds.

The namespace "new" has joined while the operator's watches were down, so it reaches the operator in its next lists.
Widgets are the operator's own kind, and Pods are their children. Time is virtual.
"""

import asyncio
from contextlib import suppress
from types import SimpleNamespace

import pytest

from nsgate.core.kube.errors import refusal
from nsgate.core.model.proxy_reports import ClientId, PodWatches
from nsgate.proxy.clients import Client
from nsgate.proxy.fence.watch import STAGE_CUSTOM, STAGE_FIRST
from nsgate.proxy.view.joining import wait_for_turn_to_list
from nsgate.proxy.view.upstream import Survey
from support import config, in_virtual_time, scope_config

WIDGETS = "widgets.example.com"
SCOPE = config(scope_config(watch="namespaced", resources=[WIDGETS, "pods"], viewers=["ops/operator"])).by_name["a"]
KEYS = {"pods": "pods 0", WIDGETS: f"{WIDGETS} 0"}
GRANT_WAIT = 5  # seconds for which a list waits for a namespace's grant
ABSENT_WATCH_WAIT = 70  # seconds for which the proxy expects a lost watch to be opened again


class Operator:
    """An operator's Pod whose watches were on the proxy "other", which never sent the namespace "new".

    It also stands in for the upstream: a survey of "new" returns `new_widgets`, or raises it if it is an error.
    """

    def __init__(self, new_widgets):
        self.new_widgets = new_widgets
        self.loop = asyncio.get_running_loop()
        client_id = ClientId("a", "system:serviceaccount:ops:operator", "pod")
        self.served = {"old", "new"}
        self.client = Client(client_id, lambda: self.served, lambda: None, self.loop.time)
        self.fence = self.client.fence
        open_watches = dict.fromkeys(KEYS.values())
        synced_namespaces = ["old"]
        self.fence.peer_reported("other", PodWatches(open_watches, synced_namespaces, []))

    async def survey(self, namespace):
        if isinstance(self.new_widgets, Exception):
            raise self.new_widgets
        return self.new_widgets

    async def list_and_watch(self, resource):
        """Returns the time of the list's answer, and why a write in the new namespace was refused just then."""
        read = SimpleNamespace(resource=resource, key=KEYS[resource])
        await wait_for_turn_to_list(self.client, SCOPE, read, self)
        self.fence.opened(read.key, STAGE_FIRST if resource == "pods" else STAGE_CUSTOM, ["old", "new"])
        return self.loop.time(), self.fence.refusal("new")


@pytest.mark.parametrize("given_up_at", [0, 7], ids=["stopped", "killed"])
@in_virtual_time
async def test_the_operator_sees_its_own_objects_only_once_its_writes_pass(given_up_at):
    operator = Operator(Survey(count=1))
    operator.loop.call_later(given_up_at, lambda: operator.fence.peer_gone("other", fell_silent=given_up_at > 0))
    widgets = asyncio.create_task(operator.list_and_watch(WIDGETS))
    await asyncio.sleep(1)
    pods_at, _ = await operator.list_and_watch("pods")
    widgets_at, refused = await widgets
    assert pods_at == 1  # the children's list is answered at once
    assert pods_at < widgets_at < 12  # a few seconds after a killed proxy is given up, at the latest
    assert refused is None


@pytest.mark.parametrize(
    ("new_widgets", "answered_at"),
    [
        (Survey(), ABSENT_WATCH_WAIT),
        (refusal(403, {}), GRANT_WAIT),
        (Survey(count=1, owners={"jobs.example.com"}), 0),
        (Survey(count=1), ABSENT_WATCH_WAIT),
    ],
    ids=["empty-so-far", "no-grant", "children", "pods-never-return"],
)
@in_virtual_time
async def test_a_list_waits_only_for_parents_and_not_for_ever_and_the_fence_still_holds(new_widgets, answered_at):
    operator = Operator(new_widgets)
    operator.fence.peer_gone("other", fell_silent=False)
    at, refused = await operator.list_and_watch(WIDGETS)
    assert at == answered_at and refused


@in_virtual_time
async def test_a_list_that_comes_between_the_label_and_the_grant_waits_for_its_turn_too():
    operator = Operator(refusal(403, {}))
    operator.fence.peer_gone("other", fell_silent=False)
    operator.loop.call_later(0.1, setattr, operator, "new_widgets", Survey(count=1))  # the grant arrives
    widgets = asyncio.create_task(operator.list_and_watch(WIDGETS))
    await asyncio.sleep(3)
    await operator.list_and_watch("pods")
    at, refused = await widgets
    assert 3 < at < 6 and refused is None


@in_virtual_time
async def test_a_list_is_answered_when_the_namespace_that_it_waits_for_leaves():
    operator = Operator(Survey())
    operator.fence.peer_gone("other", fell_silent=False)
    widgets = asyncio.create_task(operator.list_and_watch(WIDGETS))
    await asyncio.sleep(2)
    operator.served.remove("new")
    operator.client.note_move("new")
    at, _ = await widgets
    assert at == 2


@in_virtual_time
async def test_a_client_that_times_out_and_lists_again_is_answered_in_the_end():
    operator = Operator(Survey(count=1))
    operator.fence.peer_gone("other", fell_silent=True)
    at = None
    for _ in range(5):
        with suppress(TimeoutError):
            at, _ = await asyncio.wait_for(operator.list_and_watch(WIDGETS), 30)
            break
    assert at == ABSENT_WATCH_WAIT


@in_virtual_time
async def test_a_second_proxy_that_has_taken_the_watches_over_too_does_not_hold_the_list_up():
    async def exchange_reports(here, there):
        while True:
            there.peer_reported("here", here.report())
            here.peer_reported("there", there.report())
            await asyncio.sleep(0.1)

    operator, bystander = Operator(Survey(count=1)), Operator(Survey())  # the same Pod, as two proxies see it
    for proxy in (operator, bystander):
        proxy.fence.peer_gone("other", fell_silent=True)
    exchange = asyncio.create_task(exchange_reports(operator.fence, bystander.fence))
    await asyncio.sleep(1)
    widgets = asyncio.create_task(operator.list_and_watch(WIDGETS))
    await operator.list_and_watch("pods")
    at, refused = await widgets
    exchange.cancel()
    assert 1 < at < 5 and refused is None


@in_virtual_time
async def test_a_held_list_keeps_its_turn_when_a_proxy_with_an_older_report_goes():
    operator = Operator(Survey(count=1))
    operator.fence.peer_gone("other", fell_silent=False)
    operator.fence.peer_reported("third", PodWatches(dict.fromkeys(KEYS.values(), 70), ["old"], []))
    widgets = asyncio.create_task(operator.list_and_watch(WIDGETS))
    await operator.list_and_watch("pods")
    await asyncio.sleep(1)
    operator.fence.peer_gone("third", fell_silent=True)
    at, refused = await widgets
    assert at < 5 and refused is None
