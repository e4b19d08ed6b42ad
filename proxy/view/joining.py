"""The order in which a joining namespace is shown: first what the operator makes, and last what it makes it for.

By the time that the operator sees its own objects, it has all their children and its writes pass. So an ordinary
opt-in has no write refused. A namespace that joins while a watch is down reaches the operator in its next list, so
that list keeps to the same order.
"""

import asyncio
from contextlib import suppress

from nsgate.core.kube import resources
from nsgate.core.kube.errors import ApiError, Forbidden
from nsgate.core.kube.kinds import NAMESPACES
from nsgate.core.model.scope import Scope
from nsgate.proxy.clients import Client
from nsgate.proxy.requests import Read
from nsgate.proxy.view.upstream import Survey, Upstream

_GRANT_SECONDS = 5  # in which the keeper has made the grants of a namespace that joins
_GRANT_POLL_SECONDS = 0.25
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
                held = await _without_children(scope, upstream, joined)
                await _wait_for_turns(client, read.key, stage, held)


async def _without_children(scope: Scope, upstream: Upstream, namespaces: set[str]) -> set[str]:
    """The namespaces in which this kind must wait for its turn. That includes empty ones, which may fill at once.

    A namespace that has just joined may get its grant between this look and the list. So a 403 is tried again.
    """
    loop = asyncio.get_running_loop()
    give_up_at = loop.time() + _GRANT_SECONDS
    found = set()
    for namespace in sorted(namespaces):
        survey = await _survey_once_granted(upstream, namespace, give_up_at)
        if survey is not None and not holds_children(scope, survey):
            found.add(namespace)
    return found


async def _survey_once_granted(upstream: Upstream, namespace: str, give_up_at: float) -> Survey | None:
    """None if the namespace cannot be read. The list then meets the same error, and knows what it means."""
    while True:
        try:
            return await upstream.survey(namespace)
        except Forbidden:
            if asyncio.get_running_loop().time() >= give_up_at:
                return None
        except ApiError:
            return None
        await asyncio.sleep(_GRANT_POLL_SECONDS)


async def _wait_for_turns(client: Client, key: str, stage: int, held: set[str]) -> None:
    """Raises TimeoutError once the list has waited long enough."""
    fence = client.fence
    # While the watch is still another proxy's, that proxy either sends the namespace, or is found to be gone.
    async with asyncio.timeout(_TAKEOVER_SECONDS):
        for namespace in held:
            while not fence.absent(key) and namespace in fence.unsent(key):
                await client.wait_for_change(namespace, _TAKEOVER_SECONDS)
    watch = fence.absent(key)
    if not watch or not held:
        return
    seconds = fence.list_held(watch, stage, held)
    async with asyncio.timeout(seconds):
        for namespace in held:
            if namespace in watch.deferred:
                await client.wait_for_turn(watch, namespace, seconds)
