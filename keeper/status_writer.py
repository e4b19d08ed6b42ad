"""Writing nsgate-status."""

import asyncio
import json
import logging
from collections.abc import Callable, Iterable, Mapping

import msgspec
from prometheus_client import Gauge

from nsgate.core.base.errors import Problem
from nsgate.core.base.tasks import backoff, wakings
from nsgate.core.kube.kinds import CONFIG_MAPS
from nsgate.core.model import install, status
from nsgate.core.model.status import Report, Status
from nsgate.core.runtime.process import Process

log = logging.getLogger("nsgate")
PROBLEMS = Gauge("nsgate_keeper_problems", "Problems that nsgate-status reports.")

_PAUSE = 0.25  # between writes, so that a burst of changes makes one
_MAX_PROBLEMS = 50
_MAX_BYTES = 900 << 10  # leaves room for the problems
_TOO_LARGE = "the live lists are too large to keep a last good copy of; shorten them with globs"
# Keys that the keeper removes when it no longer wants them. A record of a tag stays until it is pruned.
_TRANSIENT = (status.LIST, status.HELD, status.DRAINING, status.BACKFILLED)


class StatusWriter:
    """Each part of the keeper adds functions to `entries` and `problems`, and calls `touch` on a change."""

    def __init__(self, process: Process) -> None:
        self.entries: list[Callable[[Status], Mapping[str, str | None]]] = [self._sources]
        self.problems: list[Callable[[], Iterable[Report]]] = [
            lambda: (Report("Source", "", each) for each in process.sources.problems())
        ]
        self._process = process
        self._path = CONFIG_MAPS.path(process.system_ns, install.STATUS_MAP)
        self._wake = asyncio.Event()
        self._next_write = asyncio.Event()

    def touch(self) -> None:
        self._wake.set()

    async def flush(self) -> None:
        """Returns once the present state is stored."""
        written = self._next_write
        self.touch()
        await written.wait()

    async def read(self) -> Status:
        """What is stored now. Creates the ConfigMap if need be, and waits out any failure."""
        failures = 0
        while True:
            try:
                stored = await self._process.api.get(self._path) or await self._process.api.apply(
                    self._path, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": install.STATUS_MAP}}
                )
                return Status(stored.get("data") or {})
            except Problem as error:
                await self._wait_out(error, failures := failures + 1)

    async def run(self) -> None:
        with self._process.sources.refreshed.connected(self.touch):
            async for _ in wakings(self._wake):
                written, self._next_write = self._next_write, asyncio.Event()
                await self._write()
                written.set()
                await asyncio.sleep(_PAUSE)

    async def _write(self) -> None:
        failures = 0
        while True:
            stored = await self.read()
            wanted: dict[str, str | None] = {key: None for key in stored.data if key.startswith(_TRANSIENT)}
            for entries in self.entries:
                wanted.update(entries(stored))
            reports = [each for report in self.problems for each in report()]
            if sum(len((value or "").encode()) for value in wanted.values()) > _MAX_BYTES:
                # Drains and records of tags matter more than spare copies.
                wanted |= {key: None for key in wanted if key.startswith(status.LIST)}
                reports.insert(0, Report("TooLarge", "", _TOO_LARGE))
            wanted |= _stored_problems(reports)
            changes = {key: value for key, value in wanted.items() if stored.data.get(key) != value}
            try:
                if changes:
                    await self._process.api.patch(self._path, {"data": changes})
                return
            except Problem as error:
                await self._wait_out(error, failures := failures + 1)

    async def _wait_out(self, error: Problem, failures: int) -> None:
        log.warning("cannot keep %s: %s", install.STATUS_MAP, error)
        await asyncio.sleep(backoff(failures, 10))

    def _sources(self, stored: Status) -> dict[str, str | None]:
        sources = self._process.sources
        return {
            "version": status.VERSION,
            install.CONFIG_KEY: sources.config_source.text,
            **dict(status.tag_entry(*each) for each in status.tags_of(sources.config)),
            **dict(status.finalizer_entry(*each) for each in status.finalizers_of(sources.config)),
            **{
                status.LIST + name: source.text if source.value else stored.data.get(status.LIST + name)
                for name, source in sources.lists.items()
            },
        }


def _stored_problems(reports: list[Report]) -> dict[str, str]:
    PROBLEMS.set(len(reports))
    if len(reports) > _MAX_PROBLEMS:
        reports[_MAX_PROBLEMS:] = [Report("More", "", f"... and {len(reports) - _MAX_PROBLEMS} more")]
    return {
        status.PROBLEMS: json.dumps([each.message for each in reports], indent=1),
        status.PROBLEM_DETAILS: msgspec.json.encode(reports).decode(),
    }
