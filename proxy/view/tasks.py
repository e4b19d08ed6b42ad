"""The tasks that a watch starts as namespaces come and go.

Merged and tagged watches start their tasks from callbacks, which must not raise. A plain TaskGroup would raise there
once it is shutting down. It would also wait for its tasks at the end, whereas a watch must cancel them.
"""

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
        """Starts a task and returns it. Returns None if the group is shutting down, as after another task's failure."""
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
    """Yields a `Tasks` whose tasks are cancelled when the block ends. The first error in a task ends the block."""
    async with task_group() as group:
        tasks = Tasks(group)
        yield tasks
        for task in tasks.running:
            task.cancel()
