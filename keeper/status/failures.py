"""Remembers what a part of the keeper keeps failing at, for the log and for the problems in the status."""

import logging
from collections.abc import Callable, Hashable, Iterator
from typing import Generic, TypeVar

from nsgate.core.base.logs import LogOnce
from nsgate.core.kube.discovery import NotServed
from nsgate.core.model.status import KeeperProblem
from nsgate.keeper.status.writer import StatusWriter

K = TypeVar("K", bound=Hashable)

_MAX_MESSAGE_LENGTH = 1000


class Failures(Generic[K]):
    """The keys for which one task is failing, such as the objects that cannot be patched.

    Each failure is a problem of type `problem_type` that reads "cannot TASK SUBJECT: cause". `describe` turns a key
    into that subject.
    """

    def __init__(self, writer: StatusWriter, problem_type: str, task: str, describe: Callable[[K], str] = str) -> None:
        self._writer = writer
        self._problem_type = problem_type
        self._task = task
        self._describe = describe
        self._problems: dict[K, KeeperProblem] = {}
        self._log = LogOnce()

    def __contains__(self, key: K) -> bool:
        return key in self._problems

    def __iter__(self) -> Iterator[K]:
        return iter(self._problems)

    def __len__(self) -> int:
        return len(self._problems)

    def problems(self) -> list[KeeperProblem]:
        return sorted(self._problems.values())

    def note(self, key: K, error: BaseException, level: int = logging.WARNING) -> None:
        """Records a failure. The same failure again is neither logged nor written a second time."""
        subject = self._describe(key)
        is_new = self._log.say(f"cannot {self._task} {subject}, and will try again: {error}", key, level)
        if is_new:
            problem_type = "NotServed" if isinstance(error, NotServed) else self._problem_type
            message = f"cannot {self._task} {subject}: {error}"
            self._problems[key] = KeeperProblem(problem_type, subject, message[:_MAX_MESSAGE_LENGTH])
            self._writer.touch()

    def forget(self, key: K) -> bool:
        """Records that the task no longer fails for this key. Returns whether the task had been failing."""
        was_failing = self._log.forget(key)
        if was_failing:
            del self._problems[key]
            self._writer.touch()
        return was_failing
