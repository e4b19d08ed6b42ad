"""Member, Draining, Out: how long a namespace that leaves, or is being deleted, keeps its tags and grants."""

import logging
from datetime import UTC, datetime
from itertools import product

import msgspec
from prometheus_client import Gauge

from nsgate.core.base.queue import WorkQueue
from nsgate.core.base.tasks import Signal
from nsgate.core.kube.api import METADATA_LIST, ApiError
from nsgate.core.kube.discovery import Discovery, NotServed
from nsgate.core.kube.kinds import ROLE_BINDINGS
from nsgate.core.model import status
from nsgate.core.model.config import Scope
from nsgate.core.model.grants import listed_finalizers, reader_binding
from nsgate.core.model.install import GRANT_FINALIZER
from nsgate.core.model.status import Draining, Status
from nsgate.core.runtime.members import Members, Namespace
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.revoke import finalizers_on_namespace
from nsgate.keeper.status_writer import StatusWriter

log = logging.getLogger("nsgate")
DRAINING = Gauge("nsgate_draining_namespaces", "Namespaces that are draining, counted once per scope.")

Place = tuple[str, str]  # scope, namespace
_NAMED = 5  # how many objects the status names for one namespace
_POLL = (0.5, 10)


class Drains:
    """`ended` is sent the scope and the namespace when a drain is over.

    A namespace is *held* from when it joins a scope with `drain` until it is out. That is stored, so a
    namespace that left while the keeper was down drains too, and one that never joined does not.
    """

    def __init__(
        self, process: Process, members: Members, discovery: Discovery, status_writer: StatusWriter, stored: Status
    ) -> None:
        self.ended: Signal[str, str] = Signal()
        self.news: Signal[str, str, str, str] = Signal()  # the scope, the namespace, a reason and a message
        self._process, self._members, self._discovery, self._status_writer = process, members, discovery, status_writer
        self._held: set[Place] = set()
        self._draining: dict[Place, Draining] = {}
        self._scopes: set[str] = set()  # those whose records have been loaded
        self._spent: dict[Place, str] = {}  # members in deletion that need their grants no more, with uid
        self._queue = WorkQueue(self._check, self._failed, workers=4, ceiling=_POLL[1])
        status_writer.entries.append(self._entries)
        self._review_all(stored)

    def is_draining(self, scope: str, namespace: str) -> bool:
        return (scope, namespace) in self._draining

    def holds(self, scope: str, namespace: str) -> bool:
        return (scope, namespace) in self._held

    def is_entitled(self, scope: str, namespace: str) -> bool:
        """Whether the namespace should have the scope's grants."""
        place = scope, namespace
        return (namespace in self._members.of(scope) or place in self._held) and place not in self._spent

    async def run(self) -> None:
        members = self._members
        with (
            members.moved.connected(self._review),
            members.reviewed.connected(self._review_all),
            members.namespaces.updated.connected(self._review_namespace),
            self._process.sources.status_changed.connected(self._take_releases),
        ):
            self._review_all()
            await self._queue.run()

    def _review_all(self, stored: Status | None = None) -> None:
        scopes, stored = self._process.sources.config.by_name, stored or self._process.sources.status
        for scope in scopes.keys() - self._scopes:
            self._held.update((scope, name) for name in stored.held.get(scope, ()))
            self._draining.update({(scope, name): entry for name, entry in stored.draining(scope).items()})
        self._scopes = set(scopes)
        places = {(scope, name) for scope in scopes for name in self._members.of(scope)}
        doomed = [name for name, found in self._members.namespaces.within("").items() if found.terminating]
        for place in places.union(self._held, self._draining, product(scopes, doomed)):
            self._review(*place)

    def _review_namespace(self, _: str, name: str) -> None:
        for scope in self._process.sources.config.by_name:
            self._review(scope, name)

    def _review(self, scope_name: str, name: str) -> None:
        place = scope_name, name
        scope, found = self._process.sources.config.by_name.get(scope_name), self._members.get(name)
        was_held, was_draining = place in self._held, place in self._draining
        if scope and found:
            self._judge(scope, name, found)
        else:
            self._held.discard(place)
            self._draining.pop(place, None)
            self._spent.pop(place, None)
        if (was_held, was_draining) != (place in self._held, place in self._draining):
            self._status_writer.touch()
        if was_held and place not in self._held:
            self.ended.send(*place)

    def _judge(self, scope: Scope, name: str, found: Namespace) -> None:
        place, decided = (scope.name, name), self._members.is_decided(scope)
        if not (decided or found.terminating):
            return
        # Without its list it may be a member, and its deletion must not wait for the list.
        member = name in self._members.of(scope.name) or not decided
        if self._spent.get(place, found.uid) != found.uid:  # a new namespace of the old name
            del self._spent[place]
        if not scope.drains:
            self._held.discard(place)
        elif member and place not in self._spent:
            self._held.add(place)
        leaving = found.terminating and (scope.grants or scope.drains) if member else place in self._held
        if leaving and place not in self._spent:
            self._draining.setdefault(place, Draining(datetime.now(UTC).isoformat(timespec="milliseconds"), []))
            self._queue.add(place)
        else:
            self._draining.pop(place, None)

    def _take_releases(self) -> None:
        for place in filter(self._is_released, self._draining):
            self._queue.add(place)

    def _is_released(self, place: Place) -> bool:
        # A release names the drain that it is for, so one that was left lying cannot end a later drain.
        return self._process.sources.status.data.get(status.release_key(*place)) == self._draining[place].since

    async def _check(self, place: Place) -> float | None:
        scope = self._process.sources.config.by_name.get(place[0])
        if not (entry := self._draining.get(place)) or not scope:
            return None
        found = self._members.get(place[1])
        if not (self._members.is_decided(scope) or (found and found.terminating)):
            return None
        age = (datetime.now(UTC) - datetime.fromisoformat(entry.since)).total_seconds()
        left = ((scope.drain and scope.drain.seconds) or float("inf")) - age
        if self._is_released(place):
            self._end(place, "it was released")
        elif left <= 0:
            self._end(place, "its time is up")
        else:
            waiting = await self._find_blockers(scope, place[1])
            if self._draining.get(place) is not entry:
                return None
            if waiting:
                self._wait_for(place, waiting)
                return min(max(age / 10, _POLL[0]), _POLL[1], left)
            self._end(place, "nothing is left to wait for")
        return None

    async def _find_blockers(self, scope: Scope, namespace: str) -> list[str]:
        found = self._members.get(namespace)
        # In a namespace that is being deleted any object counts: it may yet get a finalizer, and the
        # namespace cannot go before it anyway.
        deleted = bool(found and found.terminating)
        api = self._process.api
        blockers = [f"namespaces/{namespace}: {each}" for each in await finalizers_on_namespace(api, scope, namespace)]
        for resource in (*scope.tagged, *scope.namespaced):
            query = {"labelSelector": str(scope.tag)} if resource in scope.tagged and not deleted else {}
            try:
                kind = await self._discovery.find(resource)
                async for obj in api.items(kind.path(namespace), query, METADATA_LIST):
                    meta = obj["metadata"]
                    finalizers = meta.get("finalizers") or []
                    if not deleted:
                        finalizers = listed_finalizers(scope, finalizers)
                    if (deleted or finalizers) and GRANT_FINALIZER not in finalizers:
                        blockers.append(f"{resource}/{meta['name']}: {', '.join(finalizers[:3]) or 'deletion'}")
                    if len(blockers) > _NAMED:
                        return [*blockers[:_NAMED], "and more"]
            except NotServed:
                continue
            except ApiError as error:
                if error.status == 404:
                    self._discovery.forget(resource)
                # Where nothing was ever granted, nothing can be waiting on a grant.
                reader = ROLE_BINDINGS.path(namespace, reader_binding(scope.name))
                if error.status != 403 or resource in scope.tagged or await api.get(reader):
                    raise
        return blockers

    def _failed(self, place: Place, error: BaseException) -> None:
        if place in self._draining:
            self._wait_for(place, [f"a look at its objects, which failed: {error}"])

    def _wait_for(self, place: Place, waiting: list[str]) -> None:
        if waiting != self._draining[place].waiting_for:
            if not self._draining[place].waiting_for:
                self.news.send(*place, "Draining", f"waits for {'; '.join(waiting)}")
            self._draining[place].waiting_for = waiting
            log.info("scope %s: namespace %s is draining, and waits for %s", *place, "; ".join(waiting))
            self._status_writer.touch()

    def _end(self, place: Place, why: str) -> None:
        log.info("scope %s: namespace %s is out: %s", *place, why)
        if self._draining.pop(place).waiting_for:
            self.news.send(*place, "Drained", why)
        self._held.discard(place)
        if (found := self._members.get(place[1])) and found.terminating:
            self._spent[place] = found.uid
        self._status_writer.touch()
        self.ended.send(*place)

    def _entries(self, stored: Status) -> dict[str, str | None]:
        DRAINING.set(len(self._draining))
        held: dict[str, list[str]] = {}
        draining: dict[str, dict[str, Draining]] = {}
        for scope, name in sorted(self._held):
            held.setdefault(scope, []).append(name)
        for (scope, name), entry in sorted(self._draining.items()):
            draining.setdefault(scope, {})[name] = entry
        pending = {status.release_key(*place): entry.since for place, entry in self._draining.items()}
        return {
            # A scope may be missing from the config by mistake. Its records stay until it is pruned.
            **{key: stored.data[key] for key in stored.orphans(self._scopes)},
            **{status.HELD + scope: "\n".join(names) for scope, names in held.items()},
            **{status.DRAINING + scope: msgspec.json.encode(each).decode() for scope, each in draining.items()},
            **{k: None for k, v in stored.data.items() if k.startswith(status.RELEASE) and pending.get(k) != v},
        }
