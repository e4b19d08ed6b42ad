"""The tasks that a watch starts as namespaces come and go."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any

from nsgate.core.base.tasks import task_group


class Tasks:
    """A task group that knows which of its tasks are running."""

    def __init__(self, group: asyncio.TaskGroup) -> None:
        self.running: set[asyncio.Task[None]] = set()
        self._group = group

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None] | None:
        """Returns the task, or None if another task has failed, and the watch is ending."""
        try:
            task = self._group.create_task(work)
        except RuntimeError:
            work.close()
            return None
        self.running.add(task)
        task.add_done_callback(self.running.discard)
        return task


@asynccontextmanager
async def watch_tasks() -> AsyncIterator[Tasks]:
    """The tasks are cancelled when the block ends, and the first error in one of them ends the block."""
    async with task_group() as group:
        tasks = Tasks(group)
        yield tasks
        for task in tasks.running:
            task.cancel()
