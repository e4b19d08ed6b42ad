"""Admitting no new member to a restricted scope while the webhook entry that guards it is not registered."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress

from nsgate.core.base.errors import Problem
from nsgate.core.base.tasks import Supervisor, together
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.kinds import REGISTRATIONS
from nsgate.core.kube.watch.store import Store
from nsgate.core.kube.watch.watcher import Target, Watcher
from nsgate.core.model import install, status
from nsgate.core.model.brake import rule_of
from nsgate.core.model.configfile import parse_config
from nsgate.core.model.membership import opt_in_guard
from nsgate.core.model.scope import Scope
from nsgate.core.model.status import KeeperProblem, Status
from nsgate.core.runtime.members import Members
from nsgate.core.runtime.process import Process


def _guards_in(registration: Json) -> set[tuple[str, str]] | None:
    if registration["metadata"]["name"] not in install.REGISTRATION_PARTS:
        return None
    entries = (each for each in registration.get("webhooks") or () if each.get("failurePolicy") == "Fail")
    return {(each["name"], test["expression"]) for each in entries for test in each.get("matchConditions") or ()}


class Guards:
    """The other processes follow the keeper's verdict, by `Status.admits`."""

    def __init__(self, process: Process) -> None:
        self._sources, self._process = process.sources, process
        self.members = Members(process.api, process.sources, admits=self._admits)
        self._store = Store(_guards_in)
        self._missing: set[str] = set()
        self._earlier: set[str] = set()  # scopes that a keeper before us has served
        self._heard = asyncio.Event()
        self._watch: Supervisor[None] = Supervisor(self._follow)
        self._store.settled.connect(self._note)
        self._store.failed.connect(self._note)

    async def run(self) -> None:
        """Runs the members too, once it can tell them."""
        await self._sources.ready.wait()
        with suppress(KeyError, Problem):
            self._earlier = {*parse_config(self._sources.status.data[install.CONFIG_KEY], "").by_name}

        async def follow_members() -> None:
            if self._restricted():
                await self._heard.wait()
            await self.members.run()

        with self._sources.changed.connected(self._review):  # before the members hear of it
            self._review()
            await together(self._watch.run(), follow_members())

    @property
    def is_missing(self) -> bool:
        return bool(self._missing)

    def entries(self, _: Status) -> dict[str, str]:
        return {status.ADMITTED + scope: "\n".join(sorted(self.members.of(scope))) for scope in self._missing}

    def problems(self) -> Iterator[KeeperProblem]:
        cause = f"cannot be read ({self._store.failure})" if self._store.failure else "is not registered as rendered"
        for scope in sorted(self._missing):
            said = f"scope {scope} is restricted and admits no new member"
            if len({rule_of(it.by_name[scope], {}).text for it in (self._sources.config, self._sources.written)}) > 1:
                yield KeeperProblem("Held", scope, f"{said} until its held edit is confirmed or undone")
            else:
                yield KeeperProblem("Guard", scope, f"{said}: its guard {cause}")

    def _restricted(self) -> list[Scope]:
        return [each for each in self._sources.config.scopes if each.opt_in == "restricted"]

    async def _follow(self, _: None) -> None:
        await Watcher(self._process.api, Target(REGISTRATIONS[1]), self._store).run()

    def _review(self) -> bool:
        """Says whether a guard has come or gone."""
        self._watch.set(None, bool(restricted := self._restricted()))
        found = {each for guards in self._store.within("").values() for each in guards}
        before = self._missing
        self._missing = {each.name for each in restricted if opt_in_guard(each, self._process.system_ns) not in found}
        return self._missing != before

    def _note(self) -> None:
        if self._store.ready.is_set() or self._store.failure:
            self._heard.set()
        if self._review() and self.members.ready.is_set():
            self.members.review_all()

    def _admits(self, scope: Scope, namespace: str) -> bool:
        if scope.name not in self._missing or namespace in self.members.of(scope.name):
            return True
        starting = not self.members.ready.is_set() and scope.name in self._earlier
        return starting and self._sources.status.admits(scope, namespace)
