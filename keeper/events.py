"""Telling each namespace when it joins, leaves or drains, and what goes wrong in it."""

import logging
from collections.abc import Iterable
from functools import partial

from prometheus_client import Gauge

from nsgate.core.kube.events import Event, Recorder
from nsgate.core.kube.kinds import NAMESPACES
from nsgate.core.runtime.members import Members
from nsgate.core.runtime.process import Process

log = logging.getLogger("nsgate")
MEMBERS = Gauge("nsgate_members", "Member namespaces.", ["scope"])


class Events:
    """They are a courtesy: one at a time, never retried, and dropped in a flood."""

    def __init__(self, process: Process, members: Members) -> None:
        self._process, self._members = process, members
        self._recorder = Recorder(process.api)

    def tell(self, scope: str, namespace: str, reason: str, message: str) -> None:
        self._submit(namespace, reason, f"scope {scope}: {message}", warning=False)

    def warn(self, namespace: str, reason: str, message: str) -> None:
        log.warning("namespace %s: %s", namespace, message)
        self._submit(namespace, reason, message, warning=True)

    def welcome(self, scopes: Iterable[str]) -> None:
        """For scopes that got their members before any keeper ran."""
        for scope in scopes:
            for namespace in sorted(self._members.of(scope)):
                self._note_move(scope, namespace)

    async def run(self) -> None:
        self._count()
        with self._members.moved.connected(self._note_move), self._members.reviewed.connected(self._count):
            await self._recorder.run()

    def _submit(self, namespace: str, reason: str, message: str, *, warning: bool) -> None:
        found = self._members.get(namespace)
        if found and not found.terminating:
            meta = {"name": namespace, "uid": found.uid}
            self._recorder.submit(Event(NAMESPACES, meta, reason, message, warning))

    def _note_move(self, scope: str, namespace: str) -> None:
        verb = "joined" if namespace in self._members.of(scope) else "left"
        log.info("scope %s: namespace %s %s", scope, namespace, verb)
        self.tell(scope, namespace, verb.capitalize(), f"the namespace {verb}")

    def _count(self) -> None:
        MEMBERS.clear()
        for scope in self._process.sources.config.by_name:
            MEMBERS.labels(scope).set_function(partial(lambda name: len(self._members.of(name)), scope))
