"""The keeper's watches on users' objects: one for each kind that a scope labels or lists under `namespaces.holding`.

Each watch covers all namespaces, reads only metadata, and caches nothing. It hands every object to three parts:
`Tagger` checks nsgate's labels on it (tags), `Holders` records its namespace, and `Unserved` warns if no operator
serves it.
"""

import logging
from dataclasses import dataclass
from typing import NamedTuple

from nsgate.core.base.errors import Problem
from nsgate.core.base.tasks import Supervisor
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.discovery import NotServed
from nsgate.core.kube.watch.watcher import Target, Watcher
from nsgate.core.model.status import KeeperProblem
from nsgate.core.model.tags import Tag
from nsgate.keeper.members.demand import Demand, Holders
from nsgate.keeper.members.unserved import Unserved
from nsgate.keeper.status.failures import Failures
from nsgate.keeper.tags.tagger import Tagger
from nsgate.keeper.term import Term


class _WatchKey(NamedTuple):
    """What one watch is for. When any field changes, the watch is replaced, and the new watch lists the whole kind."""

    resource: str
    tags: tuple[Tag, ...] | None  # the tags to check, or None if no scope tags the kind
    holders: Holders | None  # None if the kind is under no scope's `holding`


class Watches:
    """Starts and stops the watches as the config changes, and reports those that fail."""

    def __init__(self, term: Term, tagger: Tagger, demand: Demand, unserved: Unserved) -> None:
        self._term = term
        self._tagger = tagger
        self._demand = demand
        self._unserved = unserved
        self._failures: Failures[str] = Failures(term.writer, "Watch", "watch")
        self._supervisor: Supervisor[_WatchKey] = Supervisor(self._watch)

    async def run(self) -> None:
        await self._supervisor.run()

    def configure(self) -> None:
        """Brings the set of watches in line with the config. `Demand.configure` must have been called before."""
        config = self._term.config
        resources = {*config.tagging, *self._demand.holders}
        self._supervisor.want([self._key_for(resource) for resource in resources])
        # A kind that is not served stops being a problem once the config makes it optional.
        for problem in self._failures.problems():
            if problem.type == "NotServed" and problem.subject not in config.required:
                self._failures.forget(problem.subject)

    def problems(self) -> list[KeeperProblem]:
        return self._failures.problems()

    def _key_for(self, resource: str) -> _WatchKey:
        """The key of a kind's watch. It gains a scope's tag once that scope's members are known, causing a relist."""
        tags = None
        if resource in self._term.config.tagging:
            scopes = self._term.config.tagging[resource]
            tags = tuple(scope.tag for scope in scopes if self._term.members.is_decided(scope))
        return _WatchKey(resource, tags, self._demand.holders.get(resource))

    async def _watch(self, key: _WatchKey) -> None:
        is_tagged = key.tags is not None
        if is_tagged:
            await self._term.writer.flush()  # `nsgate prune` must know of a tag before any object has that tag
        sink = _Sink(
            term=self._term,
            resource=key.resource,
            tagger=self._tagger if is_tagged else None,
            holders=key.holders,
            unserved=self._unserved,
            failures=self._failures,
        )
        target = Target(key.resource, metadata_only=True)
        try:
            await Watcher(self._term.api, target, sink, self._term.discovery).run()
        finally:
            self._failures.forget(key.resource)


@dataclass(kw_only=True)
class _Sink:
    """Passes the events of one kind's watch on to the parts that need them."""

    term: Term
    resource: str
    tagger: Tagger | None
    holders: Holders | None
    unserved: Unserved
    failures: Failures[str]

    def begin(self) -> None:
        if self.holders:
            self.holders.list_began()

    def listed(self, obj: Json) -> None:
        if self.tagger:
            self.tagger.object_listed(self.resource, obj)
        if self.holders:
            self.holders.object_listed(obj["metadata"]["namespace"])
        self.unserved.object_seen(self.resource, obj)

    def synced(self) -> None:
        if self.tagger:
            self.tagger.list_ended(self.resource)
        if self.holders:
            self.holders.list_ended()

    def changed(self, obj: Json) -> None:
        if self.tagger:
            self.tagger.object_changed(self.resource, obj)
        if self.holders:
            self.holders.object_seen(obj["metadata"]["namespace"])
        self.unserved.object_seen(self.resource, obj)

    def removed(self, obj: Json) -> None:
        if self.tagger:
            self.tagger.object_removed(self.resource, obj)
        if self.holders:
            self.holders.object_removed(obj["metadata"]["namespace"])

    def failing(self, error: Problem | None) -> None:
        if self.tagger:
            self.tagger.list_ended(self.resource)  # a kind that cannot be listed must not hold up drains for ever
        may_be_absent = isinstance(error, NotServed) and self.resource not in self.term.config.required
        if error and not may_be_absent:
            self.failures.note(self.resource, error, logging.DEBUG)  # the watcher has logged the error already
        else:
            self.failures.forget(self.resource)
