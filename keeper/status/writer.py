"""Writes the ConfigMap nsgate-status, which every nsgate process and command reads.

The keeper's parts do not write the ConfigMap themselves. A part calls `touch` when its state has changed, or awaits
`flush` when that state must be stored before the part goes on. `core.model.status` defines the format.
"""

import asyncio
from collections.abc import Callable, Mapping

import msgspec
from prometheus_client import Gauge

from nsgate.core.base.errors import Problem
from nsgate.core.base.logs import LogOnce
from nsgate.core.base.tasks import backoff, wakings
from nsgate.core.kube.kinds import CONFIG_MAPS
from nsgate.core.model import install, status
from nsgate.core.model.status import KeeperProblem, Status
from nsgate.core.runtime.process import Process

PROBLEMS = Gauge("nsgate_keeper_problems", "The number of problems that the keeper reports in nsgate-status.")
UNWRITTEN = Gauge("nsgate_status_write_failing", "Whether the keeper cannot write nsgate-status.")

Entries = dict[str, str | None]  # keys of the status and their values; None removes a key

_PAUSE_SECONDS = 0.25  # between writes, so that a burst of changes makes one write
_BYTES_PER_SECOND = 500_000  # a large status is written less often, because every process reads each write
_LASTING_FAILURES = 5  # this many failures in a row set `failure`; fewer may be a transient error
_MAX_PROBLEMS = 50
_MAX_BYTES = 900 << 10  # a ConfigMap holds 1 MiB, and the problems need room too
_TOO_LARGE = "the live lists are too large to keep a last good copy of; shorten them with globs"
# A key with one of these prefixes is removed when no part asks for it. Other keys, such as the record of a tag, stay
# until `nsgate prune` removes them.
TRANSIENT_PREFIXES = (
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
    """Stores the keeper's state, one write at a time. `failure` holds the error once several writes in a row fail."""

    def __init__(self, process: Process) -> None:
        self.failure: str | None = None
        self._process = process
        self._path = CONFIG_MAPS.path(process.system_ns, install.STATUS_MAP)
        self._log = LogOnce()
        self._failures_in_a_row = 0
        self._touched = asyncio.Event()
        self._next_write = asyncio.Event()  # is set when the next write to begin has finished

    def touch(self) -> None:
        """Asks for a write soon."""
        self._touched.set()

    async def flush(self) -> None:
        """Waits until the present state is stored. Gives up if writes keep failing, so that no scope is blocked."""
        written = self._next_write
        self.touch()
        if not self.failure:
            await written.wait()

    async def read(self) -> Status:
        """The status as it is stored now. Tries again until that can be read."""
        while True:
            try:
                stored = await self._fetch()
            except Problem as error:
                await asyncio.sleep(self._note_failure(error))
            else:
                self._failures_in_a_row = 0
                return stored

    async def run(self, entries: Callable[[Status], Entries], problems: Callable[[], list[KeeperProblem]]) -> None:
        """Writes now and after each `touch`. For each write, `entries` is called with the status that is stored."""
        flushes: list[asyncio.Event] = []
        async for _ in wakings(self._touched):
            flushes.append(self._next_write)
            self._next_write = asyncio.Event()
            try:
                stored = await self._fetch()
                size = await self._write(stored, entries(stored), problems())
            except Problem as error:
                pause = self._note_failure(error)
                self.touch()
            else:
                pause = _PAUSE_SECONDS + size / _BYTES_PER_SECOND
                self._note_success()
            # After a failure that may be transient, the callers of `flush` go on waiting for the retry.
            if self._failures_in_a_row == 0 or self.failure:
                while flushes:
                    flushes.pop().set()
            await asyncio.sleep(pause)

    async def _fetch(self) -> Status:
        """Reads the ConfigMap, and creates it if it is missing."""
        config_map = await self._process.api.get(self._path)
        if not config_map:
            empty = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": install.STATUS_MAP}}
            config_map = await self._process.api.apply(self._path, empty)
        return Status(config_map.get("data") or {})

    async def _write(self, stored: Status, entries: Entries, problems: list[KeeperProblem]) -> int:
        """Patches the keys that differ from `stored`. Returns the size of the status in bytes."""
        removals: Entries = {key: None for key in stored.data if key.startswith(TRANSIENT_PREFIXES)}
        data = stored.stored_after({**removals, **entries, status.PROBLEMS: None})
        if _size(data) > _MAX_BYTES:
            self._drop_list_copies(data)
            problems = [KeeperProblem("TooLarge", "", _TOO_LARGE), *problems]
        PROBLEMS.set(len(problems))
        changes = stored.patch_to({**data, status.PROBLEMS: _encode_problems(problems)})
        if changes:
            await self._process.api.patch(self._path, {"data": changes})
        return _size(data)

    def _drop_list_copies(self, data: dict[str, str]) -> None:
        """Removes the copies of live lists to make room. A scope with a brake follows its copy, so that copy stays."""
        sources = self._process.sources
        braked_lists = {scope.namespaces.from_config_map for scope in sources.config.scopes if scope.brake}
        for name in sources.lists:
            if name not in braked_lists:
                data.pop(status.LIST + name, None)

    def _note_failure(self, error: Problem) -> float:
        """Logs and counts a failure. Returns the seconds to wait before the next try."""
        self._failures_in_a_row += 1
        message = f"cannot keep ConfigMap {install.STATUS_MAP}: {error}"
        self.failure = message if self._failures_in_a_row >= _LASTING_FAILURES else None
        UNWRITTEN.set(bool(self.failure))
        self._log.say(message)
        return backoff(self._failures_in_a_row, 10)

    def _note_success(self) -> None:
        self._failures_in_a_row = 0
        self.failure = None
        UNWRITTEN.set(0)
        self._log.forget()


def _size(data: Mapping[str, str]) -> int:
    return sum(len(value.encode()) for value in data.values())


def _encode_problems(problems: list[KeeperProblem]) -> str:
    """The problems as indented JSON, cut off after the first _MAX_PROBLEMS."""
    shown = problems[:_MAX_PROBLEMS]
    if len(problems) > _MAX_PROBLEMS:
        shown.append(KeeperProblem("More", "", f"... and {len(problems) - _MAX_PROBLEMS} more"))
    return msgspec.json.format(msgspec.json.encode(shown), indent=1).decode()
