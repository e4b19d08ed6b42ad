"""The order in which a joining namespace is shown: first what the operator makes, and last what it makes it for.

By the time that the operator sees its own objects, it has all their children and its writes pass. So an ordinary
opt-in has no write refused. A namespace that joins while a watch is down reaches the operator in its next list, so
that list keeps to the same order.
"""

import asyncio
from contextlib import suppress

from nsgate.core.kube import resources
from nsgate.core.kube.errors import ApiError
from nsgate.core.kube.kinds import NAMESPACES
from nsgate.core.model.scope import Scope
from nsgate.proxy.clients import Client
from nsgate.proxy.requests import Read
from nsgate.proxy.view.upstream import Survey, Upstream

_TAKEOVER_SECONDS = 9  # in which a silent proxy is given up


def stage_of(scope: Scope, resource: str) -> int:
    """0 for a kind that is sent at once. Built-in kinds that are sent last get 1, as custom ones may refer to them."""
    if resource == NAMESPACES.resource:
        return 1
    is_custom = resources.is_custom(resource)
    is_last = resource in scope.drain_objects if scope.drain_objects else is_custom
    if not is_last:
        return 0
    return 2 if is_custom else 1


def longest_wait(resource: str) -> float:
    """The seconds after which a kind is shown though writes are still fenced, as an operator may only read.

    Two minutes outlast any client's backoff. Namespaces are what many clients go by for all else, and wait less.
    """
    return 5 if resource == NAMESPACES.resource else 120


def holds_children(scope: Scope, survey: Survey) -> bool:
    """Whether objects of a kind that is sent last have owners in the scope, and so must be sent first after all.

    A custom kind's plural cannot be told from its name, so any owner of the same API group counts.
    """
    listed = {*scope.tagged, *scope.namespaced}
    custom_groups = {resources.split(resource)[1] for resource in scope.custom_kinds}
    return any(owner in listed or resources.split(owner)[1] in custom_groups for owner in survey.owners)


async def wait_for_turn_to_list(client: Client, scope: Scope, read: Read, upstream: Upstream) -> None:
    """Holds a list of a kind that is sent last, until writes pass in the namespaces that its watch has missed."""
    stage = stage_of(scope, read.resource)
    if not stage:
        return
    looked_at: set[str] = set()
    with suppress(TimeoutError):
        async with asyncio.timeout(longest_wait(read.resource)):
            while joined := client.fence.unsent(read.key) - looked_at:
                looked_at |= joined
                counts = await _count_parents(scope, upstream, joined)
                await _wait_for_turns(client, read.key, stage, counts)


async def _count_parents(scope: Scope, upstream: Upstream, namespaces: set[str]) -> dict[str, int]:
    """How many objects each namespace holds. One that holds children is left out, as they are sent first."""
    counts = {}
    for namespace in sorted(namespaces):
        with suppress(ApiError):  # the list meets the same error, and knows what it means
            survey = await upstream.survey(namespace)
            if not holds_children(scope, survey):
                counts[namespace] = survey.count
    return counts


async def _wait_for_turns(client: Client, key: str, stage: int, counts: dict[str, int]) -> None:
    """Raises TimeoutError once the list has waited long enough."""
    fence = client.fence
    held = [namespace for namespace, count in counts.items() if count]
    # While the watch is still another proxy's, that proxy either sends the namespace, or is found to be gone.
    async with asyncio.timeout(_TAKEOVER_SECONDS):
        for namespace in held:
            while not fence.absent(key) and namespace in fence.unsent(key):
                await client.wait_for_change(namespace, _TAKEOVER_SECONDS)
    watch = fence.absent(key)
    if not watch or not held:
        return
    seconds = fence.list_held(watch, stage, counts.keys())
    async with asyncio.timeout(seconds):
        for namespace in held:
            if namespace in watch.deferred:
                await client.wait_for_turn(watch, namespace, seconds)
