"""One watch on all namespaces, of which only some are kept, and those change."""

import asyncio
from contextlib import AbstractAsyncContextManager
from dataclasses import replace

import msgspec

from nsgate.core.base.errors import Problem
from nsgate.core.base.jsonio import decode
from nsgate.core.kube.client.api import METADATA_LIST, Api
from nsgate.core.kube.client.multiplex import Multiplexer
from nsgate.core.kube.discovery import Discovery, NotServed
from nsgate.core.kube.errors import ApiError, Expired
from nsgate.core.kube.kinds import Kind
from nsgate.core.kube.watch.entry import skim
from nsgate.core.kube.watch.store import Store, version_number
from nsgate.core.kube.watch.watcher import Sink, Target, Watcher


class _Meta(msgspec.Struct, rename="camel", gc=False):
    namespace: str = ""
    resource_version: str = ""


class _Object(msgspec.Struct, gc=False):
    metadata: _Meta = msgspec.field(default_factory=_Meta)


class _Event(msgspec.Struct, gc=False):
    type: str
    object: _Object


_EVENT = msgspec.json.Decoder(_Event)


class Splitter(Watcher):
    """It lists nothing. Each namespace lists itself, and then takes the events that are newer than its list."""

    def __init__(self, api: Api, target: Target, discovery: Discovery, multiplexer: Multiplexer | None) -> None:
        super().__init__(api, target, Store(lambda _: None), discovery, multiplexer=multiplexer)
        self._branches: dict[str, _Branch] = {}
        self._started = asyncio.Event()

    async def feed(self, namespace: str, sink: Sink, gate: AbstractAsyncContextManager[object]) -> None:
        await self._started.wait()
        target = replace(self._target, namespace=namespace)
        branch = self._branches[namespace] = _Branch(
            self._api, target, sink, self._discovery, gate, self._multiplexer, skim
        )
        try:
            await branch.run()
        finally:
            if self._branches.get(namespace) is branch:
                del self._branches[namespace]

    async def _list(self, kind: Kind) -> None:
        self._version = (await self._api.page(kind.path(), {"limit": 1}, METADATA_LIST)).metadata["resourceVersion"]
        self._restart()

    def _failed(self, error: Problem) -> None:
        super()._failed(error)
        if isinstance(error, NotServed):
            self._restart()

    def _restart(self) -> None:
        self._started.set()
        for branch in self._branches.values():
            branch.break_off()

    def _handle(self, line: bytes, kind: Kind) -> None:
        try:
            event = decode(line, _EVENT.decode)
        except (msgspec.DecodeError, UnicodeError):
            raise ApiError("the watch sent something that is not an event") from None
        if event.type == "ERROR":
            super()._handle(line, kind)
        meta = event.object.metadata
        self._version = meta.resource_version
        if branch := self._branches.get(meta.namespace):
            branch.take(version_number(meta.resource_version), line, kind)


class _Branch(Watcher):
    _waiting: list[tuple[int, bytes, Kind]] | None = None  # events that came during the list
    _broken: asyncio.Event | None = None

    def take(self, version: int, line: bytes, kind: Kind) -> None:
        if self._waiting is not None:
            self._waiting.append((version, line, kind))
        elif self._version and version > version_number(self._version):
            self._handle(line, kind)

    def break_off(self) -> None:
        """Events may have been missed."""
        if self._broken:
            self._broken.set()

    async def _list(self, kind: Kind) -> None:
        self._waiting, self._broken = [], asyncio.Event()
        try:
            await super()._list(kind)
        finally:
            waiting, self._waiting = self._waiting, None
        for each in waiting:
            self.take(*each)

    async def _watch(self, kind: Kind, broke_off: bool) -> None:
        assert self._broken
        self._working()
        await self._broken.wait()
        raise Expired("the watch on all namespaces has started anew", 410)
