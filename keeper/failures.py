"""What the keeper keeps failing at, and why."""

import logging
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from nsgate.keeper.status_writer import StatusWriter

log = logging.getLogger("nsgate")
K = TypeVar("K", bound=str | tuple[Any, ...])


class Failures(Generic[K]):
    """Each new reason is logged once, and the ledger is told of every change. `task` says what a key fails at."""

    def __init__(self, status_writer: StatusWriter, task: Callable[[K], str]) -> None:
        self.reasons: dict[K, str] = {}
        self._status_writer, self._task = status_writer, task

    def note(self, key: K, error: BaseException) -> None:
        if self.reasons.get(key) != str(error):
            log.warning("cannot %s, and will try again: %s", self._task(key), error)
            self.reasons[key] = str(error)
            self._status_writer.touch()

    def forget(self, key: K) -> bool:
        """Says whether it had been failing."""
        if had := self.reasons.pop(key, None) is not None:
            self._status_writer.touch()
        return had

    def problems(self) -> list[str]:
        return [f"cannot {self._task(key)}: {reason}" for key, reason in sorted(self.reasons.items())]
