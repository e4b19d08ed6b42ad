"""What the keeper keeps failing at, and why."""

import logging
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from nsgate.core.base.logs import LogOnce
from nsgate.core.kube.discovery import NotServed
from nsgate.core.model.status import KeeperProblem
from nsgate.keeper.status_writer import StatusWriter

K = TypeVar("K", bound=Hashable)


class Failures(Generic[K]):
    """Problems of one type, for the log and the status. Each reads "cannot TASK SUBJECT: cause"."""

    def __init__(self, writer: StatusWriter, kind: str, task: str, subject: Callable[[K], str] = str) -> None:
        self.reports: dict[K, KeeperProblem] = {}
        self._writer, self._kind, self._task, self._subject = writer, kind, task, subject
        self._log = LogOnce()
        writer.problems.append(lambda: sorted(self.reports.values()))

    def note(self, key: K, error: BaseException, level: int = logging.WARNING) -> None:
        subject = self._subject(key)
        if self._log.say(f"cannot {self._task} {subject}, and will try again: {error}", key, level):
            kind = "NotServed" if isinstance(error, NotServed) else self._kind
            self.reports[key] = KeeperProblem(kind, subject, f"cannot {self._task} {subject}: {error}"[:1000])
            self._writer.touch()

    def forget(self, key: K) -> bool:
        """Says whether it had been failing."""
        if had := self._log.forget(key):
            del self.reports[key]
            self._writer.touch()
        return had
