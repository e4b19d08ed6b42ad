"""Writing nsgate-status."""

import asyncio
from collections.abc import Callable, Iterable, Mapping

import msgspec
from prometheus_client import Gauge

from nsgate.core.base.errors import Problem
from nsgate.core.base.logs import LogOnce
from nsgate.core.base.tasks import backoff, wakings
from nsgate.core.kube.kinds import CONFIG_MAPS
from nsgate.core.model import install, status
from nsgate.core.model.status import KeeperProblem, Status
from nsgate.core.runtime.process import Process

PROBLEMS = Gauge("nsgate_keeper_problems", "Problems that nsgate-status reports.")
UNWRITTEN = Gauge("nsgate_status_write_failing", "Whether the keeper cannot write nsgate-status.")

_PAUSE = 0.25  # between writes, so that a burst of changes makes one
_BYTES_PER_SECOND = 500_000  # every process reads each write
_PATIENCE = 5  # failures in a row that may be a passing fault
_MAX_PROBLEMS = 50
_MAX_BYTES = 900 << 10  # leaves room for the problems
_TOO_LARGE = "the live lists are too large to keep a last good copy of; shorten them with globs"
# Keys that the keeper removes when it no longer wants them. A record of a tag stays until it is pruned.
_TRANSIENT = (
    status.LIST,
    status.HELD,
    status.DRAINING,
    status.BACKFILLED,
    status.ADMITTED,
    status.HOLDING,
    status.RULE,
    status.CHANGE,
    status.CONFIRM,
    "problemDetails",  # no longer written
)


class StatusWriter:
    """Each part of the keeper adds functions to `entries` and `problems`, and calls `touch` on a change."""

    def __init__(self, process: Process) -> None:
        self.entries: list[Callable[[Status], Mapping[str, str | None]]] = [self._sources]
        self.problems: list[Callable[[], Iterable[KeeperProblem]]] = [
            lambda: (KeeperProblem("Source", "", each) for each in process.sources.problems())
        ]
        self.failures: list[str] = []  # its own, once they last
        self._process, self._log = process, LogOnce()
        self._path = CONFIG_MAPS.path(process.system_ns, install.STATUS_MAP)
        self._wake = asyncio.Event()
        self._next_write = asyncio.Event()

    def touch(self) -> None:
        self._wake.set()

    async def flush(self) -> None:
        """Returns once the present state is stored, or is known not to be storable: that must hold up no scope."""
        written = self._next_write
        self.touch()
        if not self.failures:
            await written.wait()

    async def read(self) -> Status:
        """What is stored now. Waits out any failure."""
        failures = 0
        while True:
            try:
                return await self._fetch()
            except Problem as error:
                self._note_failure(error, failures := failures + 1)
                await asyncio.sleep(backoff(failures, 10))

    async def _fetch(self) -> Status:
        stored = await self._process.api.get(self._path) or await self._process.api.apply(
            self._path, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": install.STATUS_MAP}}
        )
        return Status(stored.get("data") or {})

    async def run(self) -> None:
        failures, waiting = 0, []
        with self._process.sources.refreshed.connected(self.touch):
            async for _ in wakings(self._wake):
                waiting.append(self._next_write)
                self._next_write = asyncio.Event()
                try:
                    pause, failures = _PAUSE + await self._write() / _BYTES_PER_SECOND, 0
                    self._note_failure(None)
                except Problem as error:
                    pause = backoff(failures := failures + 1, 10)
                    self._note_failure(error, failures)
                    self.touch()
                while waiting and (self.failures or not failures):
                    waiting.pop().set()
                await asyncio.sleep(pause)

    async def _write(self) -> int:
        """Returns the size of what is stored."""
        stored = await self._fetch()
        wanted: dict[str, str | None] = {key: None for key in stored.data if key.startswith(_TRANSIENT)}
        for entries in self.entries:
            wanted.update(entries(stored))
        reports = [each for report in self.problems for each in report()]
        data = stored.stored_after(wanted | {status.PROBLEMS: None})
        if _size(data) > _MAX_BYTES:
            # Drains and records of tags matter more than spare copies.
            braked = {each.namespaces.from_config_map for each in self._process.sources.config.scopes if each.brake}
            for name in {*self._process.sources.lists} - braked:
                data.pop(status.LIST + name, None)
            reports.insert(0, KeeperProblem("TooLarge", "", _TOO_LARGE))
        if changes := stored.patch_to(data | _stored_problems(reports)):
            await self._process.api.patch(self._path, {"data": changes})
        return _size(data)

    def _note_failure(self, error: Problem | None, failures: int = 0) -> None:
        message = f"cannot keep ConfigMap {install.STATUS_MAP}: {error}"
        self.failures = [message] if failures >= _PATIENCE else []
        UNWRITTEN.set(len(self.failures))
        if error:
            self._log.say(message)
        else:
            self._log.forget()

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


def _size(data: Mapping[str, str]) -> int:
    return sum(len(value.encode()) for value in data.values())


def _stored_problems(reports: list[KeeperProblem]) -> dict[str, str]:
    PROBLEMS.set(len(reports))
    if len(reports) > _MAX_PROBLEMS:
        reports[_MAX_PROBLEMS:] = [KeeperProblem("More", "", f"... and {len(reports) - _MAX_PROBLEMS} more")]
    return {status.PROBLEMS: msgspec.json.format(msgspec.json.encode(reports), indent=1).decode()}
