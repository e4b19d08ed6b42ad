"""Telling each namespace when it joins, leaves or drains."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from prometheus_client import Gauge

from nsgate.core.base.errors import Problem
from nsgate.core.kube.events import post_event
from nsgate.core.kube.kinds import NAMESPACES
from nsgate.core.runtime.members import Members
from nsgate.core.runtime.process import Process
from nsgate.keeper.drain import Drains

log = logging.getLogger("nsgate")
MEMBERS = Gauge("nsgate_members", "Member namespaces.", ["scope"])
_MAX_WAITING = 1000


async def announce(process: Process, members: Members, drains: Drains) -> None:
    """Events are a courtesy: one at a time, never retried, and dropped in a flood."""
    waiting: asyncio.Queue[tuple[str, str, str]] = asyncio.Queue(_MAX_WAITING)

    def tell(scope: str, namespace: str, reason: str, message: str) -> None:
        with suppress(asyncio.QueueFull):
            waiting.put_nowait((namespace, reason, f"scope {scope}: {message}"))

    def moved(scope: str, namespace: str) -> None:
        verb = "joined" if namespace in members.of(scope) else "left"
        log.info("scope %s: namespace %s %s", scope, namespace, verb)
        tell(scope, namespace, verb.capitalize(), f"the namespace {verb}")

    def count() -> None:
        MEMBERS.clear()
        for scope in process.sources.config.by_name:
            MEMBERS.labels(scope).set_function(partial(lambda name: len(members.of(name)), scope))

    count()
    with members.moved.connected(moved), members.reviewed.connected(count), drains.events.connected(tell):
        while True:
            namespace, reason, message = await waiting.get()
            if (found := members.get(namespace)) and not found.terminating:
                try:
                    await post_event(process.api, NAMESPACES, {"name": namespace, "uid": found.uid}, reason, message)
                except Problem as error:
                    log.debug("cannot post an Event in %s: %s", namespace, error)
