"""Finding the stored objects whose tags are wrong.

Each event of one unfiltered watch per kind is judged against membership, and a change of membership sweeps that
namespace. A write that the sweep misses is an event after it, so no race needs a timer. No object is cached.
"""

import logging
from dataclasses import dataclass

from nsgate.core.base.errors import Problem
from nsgate.core.base.tasks import Signal, Supervisor, together
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.discovery import Discovery, NotServed
from nsgate.core.kube.watch.store import key_of
from nsgate.core.kube.watch.watcher import Target, Watcher
from nsgate.core.model.scope import Scope
from nsgate.core.model.tags import Tag
from nsgate.core.runtime.members import Members
from nsgate.core.runtime.process import Process
from nsgate.keeper.drain import Drains
from nsgate.keeper.events import Events
from nsgate.keeper.failures import Failures
from nsgate.keeper.patches import Patches, Ref
from nsgate.keeper.status_writer import StatusWriter
from nsgate.keeper.sweeps import Sweeps


class Tags:
    def __init__(
        self,
        process: Process,
        members: Members,
        discovery: Discovery,
        writer: StatusWriter,
        drains: Drains,
        events: Events,
    ) -> None:
        self.seen: Signal[str, Json] = Signal()  # each object that is listed or has changed, with its resource
        self.heard_from: set[str] = set()  # resources that have been listed once, or have failed to be
        self._process, self._members = process, members
        self._discovery, self._writer, self._drains = discovery, writer, drains
        self.patches = Patches(process, members, discovery, writer, drains, events)
        self._sweeps = Sweeps(process, discovery, writer, self.patches)
        self._unwatched: Failures[str] = Failures(writer, "Watch", "watch")
        # The tags are part of the key, so that a new one starts a new list of the whole kind.
        self._watches: Supervisor[tuple[str, tuple[Tag, ...]]] = Supervisor(self._watch)

    def is_sweeping(self, namespace: str) -> bool:
        tagging = self._process.sources.config.tagging
        return any(each not in self.heard_from or self._sweeps.is_under_way((each, namespace)) for each in tagging)

    def is_done(self, scope: Scope, namespace: str) -> bool:
        """Unlike `is_sweeping`, this counts what keeps failing."""
        areas = {(resource, namespace) for resource in scope.tagged}
        return not any(each in self._sweeps for each in areas) and areas.isdisjoint(self.patches.areas())

    async def run(self) -> None:
        with (
            self._members.reviewed.connected(self._configure),
            self._members.moved.connected(self.sweep),
            self._drains.moved.connected(self.sweep),
        ):
            self._configure()
            await together(self._watches.run(), self._sweeps.queue.run(), self.patches.run())

    def _configure(self) -> None:
        self._watches.want(
            (resource, tuple(scope.tag for scope in scopes if self._members.is_decided(scope)))
            for resource, scopes in self._process.sources.config.tagging.items()
        )
        for resource, report in list(self._unwatched.reports.items()):
            if report.type == "NotServed" and resource not in self._process.sources.config.required:
                self._unwatched.forget(resource)
        self._sweeps.queue.resize(self._process.workers)
        self.patches.resize(self._process.workers)

    async def _watch(self, key: tuple[str, tuple[Tag, ...]]) -> None:
        resource = key[0]
        await self._writer.flush()  # `nsgate prune` must know of a tag before any object has it
        try:
            target = Target(resource, metadata_only=True)
            await Watcher(self._process.api, target, _Judge(self, resource), self._discovery).run()
        finally:
            self.note_watch(resource, None)

    def note_watch(self, resource: str, error: Problem | None) -> None:
        if error and (resource in self._process.sources.config.required or not isinstance(error, NotServed)):
            self._unwatched.note(resource, error, logging.DEBUG)  # the watcher has logged it
        else:
            self._unwatched.forget(resource)

    def note_listed(self, resource: str, obj: Json) -> None:
        if self.patches.changes(resource, obj):
            self._sweeps.start((resource, obj["metadata"]["namespace"]))

    def note_event(self, resource: str, obj: Json, *, gone: bool = False) -> None:
        ref = Ref(resource, *key_of(obj))
        wrong = not gone and self.patches.changes(resource, obj)
        if not self.patches.retry_if_stuck(ref, 1 if wrong else 0) and wrong:
            self.patches.fix_soon(ref)

    def sweep(self, scope_name: str, namespace: str) -> None:
        scope = self._process.sources.config.by_name.get(scope_name)
        for resource in scope.tagged if scope and self._members.get(namespace) else ():
            self._sweeps.start((resource, namespace))


@dataclass
class _Judge:
    """The sink of one kind's watch."""

    tags: Tags
    resource: str

    def begin(self) -> None:
        pass

    def listed(self, obj: Json) -> None:
        self.tags.note_listed(self.resource, obj)
        self.tags.seen.send(self.resource, obj)

    def synced(self) -> None:
        self.tags.heard_from.add(self.resource)

    def changed(self, obj: Json) -> None:
        self.tags.note_event(self.resource, obj)
        self.tags.seen.send(self.resource, obj)

    def removed(self, obj: Json) -> None:
        self.tags.note_event(self.resource, obj, gone=True)

    def failing(self, error: Problem | None) -> None:
        self.tags.heard_from.add(self.resource)
        self.tags.note_watch(self.resource, error)
