"""The order in which a joining namespace is shown: first the kinds that the operator makes, and last those it acts on.

By the time that the operator sees its own objects, it has all their children and the proxy has stopped refusing its
writes there (the *fence*). So an ordinary opt-in has no write refused. A kind's place in this order is its *stage*, and
a kind of a later stage waits for its *turn*. A *survey* is a list of a namespace's metadata, which shows whether the
objects there have owners.

Open watches keep to the order by `stage_of` and `holds_children`. A namespace that joins while a watch is down reaches
the operator in its next list, so a merged list keeps to the same order, by `wait_for_turn_to_list`.
"""

import asyncio
from contextlib import suppress

from nsgate.core.kube import resources
from nsgate.core.kube.errors import ApiError, Forbidden
from nsgate.core.kube.kinds import NAMESPACES
from nsgate.core.model.scope import Scope
from nsgate.proxy.clients import Client
from nsgate.proxy.fence.watch import STAGE_BUILT_IN, STAGE_CUSTOM, STAGE_FIRST
from nsgate.proxy.requests import Read
from nsgate.proxy.view.upstream import Survey, Upstream

_LONGEST_WAIT_SECONDS = 120  # outlasts any client's backoff
_NAMESPACES_WAIT_SECONDS = 5  # shorter, as many clients watch a namespace only once they see its Namespace
_GRANT_SECONDS = 5  # the keeper makes the grants of a joining namespace within this time
_GRANT_POLL_SECONDS = 0.25
_TAKEOVER_SECONDS = 9  # a silent proxy is taken for dead within this time


def stage_of(scope: Scope, resource: str) -> int:
    """Returns a kind's stage, which is 0 for a kind that is sent at once.

    The operator's own kinds are sent last: those under `drain.objects`, or all custom kinds if that is empty.
    Built-in kinds among them, and Namespaces, come before the custom kinds, which may refer to them.
    """
    if resource == NAMESPACES.resource:
        return STAGE_BUILT_IN
    is_custom = resources.is_custom(resource)
    is_last = resource in scope.drain_objects if scope.drain_objects else is_custom
    if not is_last:
        return STAGE_FIRST
    return STAGE_CUSTOM if is_custom else STAGE_BUILT_IN


def longest_wait(resource: str) -> float:
    """Returns the seconds after which a kind is shown even if writes are still fenced, as an operator may only read."""
    return _NAMESPACES_WAIT_SECONDS if resource == NAMESPACES.resource else _LONGEST_WAIT_SECONDS


def holds_children(scope: Scope, survey: Survey) -> bool:
    """Whether surveyed objects have owners in the scope. Their kind is then sent at once, whatever its stage.

    An owner reference names a kind, and a custom kind's plural cannot be told from that. So any owner counts that has
    the API group of one of the scope's custom kinds.
    """
    listed = {*scope.tagged, *scope.namespaced}
    custom_groups = {resources.split(resource)[1] for resource in scope.custom_kinds}
    return any(owner in listed or resources.split(owner)[1] in custom_groups for owner in survey.owners)


async def wait_for_turn_to_list(client: Client, scope: Scope, read: Read, upstream: Upstream) -> None:
    """Holds a list of a kind that is sent last, until writes pass in the namespaces that the kind's watch has missed.

    The wait is bounded, and the list goes ahead when the time is up.
    """
    stage = stage_of(scope, read.resource)
    if stage == STAGE_FIRST:
        return
    handled: set[str] = set()
    with suppress(TimeoutError):
        async with asyncio.timeout(longest_wait(read.resource)):
            while joined := client.fence.unsent(read.key) - handled:  # more may join during the wait
                handled |= joined
                held = await _without_children(scope, upstream, joined)
                await _wait_for_turns(client, read.key, stage, held)


async def _without_children(scope: Scope, upstream: Upstream, namespaces: set[str]) -> set[str]:
    """Returns the namespaces in which this kind must wait for its turn, because none of its objects there is a child.

    That includes the empty namespaces, which may fill at any moment.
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
    """Surveys a namespace, and tries again after a 403 until `give_up_at`.

    A namespace that has just joined may get its grant between this survey and the list, and would then be listed out of
    turn. Returns None if the namespace cannot be read. The list then gets the same error, and handles it.
    """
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
    """Waits for the list's turn in each `held` namespace. Raises TimeoutError once the list has waited long enough."""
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
