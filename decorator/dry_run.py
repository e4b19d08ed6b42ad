"""`nsgate decorator --dry-run`: calls the hooks once for every parent, and prints the writes that would follow."""

import asyncio
import time
from types import ModuleType

from nsgate.core.base.errors import Problem
from nsgate.core.base.logs import printable
from nsgate.core.base.tasks import alongside, with_timeout
from nsgate.core.kube.watch.cache import Unsynced
from nsgate.core.model.decorators import Decorator
from nsgate.core.runtime.process import Process
from nsgate.decorator.hooks import open_hooks
from nsgate.decorator.keys import ObjectKey
from nsgate.decorator.namespaces import NamespaceWatches
from nsgate.decorator.reconciler import ParentReconciler
from nsgate.decorator.sync import run_sync

_CACHE_WAIT_SECONDS = 20  # for the config and the namespaces, and again for each decorator's caches
_POLL_SECONDS = 0.1


async def preview(process: Process, module: ModuleType | None) -> None:
    """Really calls the hooks, but writes nothing. Raises a Problem at the end if anything was refused or failed."""
    dry_run = _DryRun(process, module)
    await alongside(dry_run.show_all(), dry_run.namespaces.run())
    print(f"# {dry_run.change_count} changes")
    if dry_run.problems:
        raise Problem("\n".join(dict.fromkeys(dry_run.problems)))  # a parent may have been tried more than once


class _DryRun:
    def __init__(self, process: Process, module: ModuleType | None) -> None:
        self.namespaces = NamespaceWatches(process)
        self.change_count = 0
        self.problems: list[str] = []
        self._process = process
        self._module = module

    async def show_all(self) -> None:
        process = self._process
        try:
            await with_timeout(self.namespaces.wait_until_synced(), _CACHE_WAIT_SECONDS)
        except TimeoutError:
            if process.sources.ready.is_set():
                raise Problem(f"cannot list the Namespaces: {self.namespaces.store.failure or 'timed out'}") from None
            raise Problem(f"found no config in namespace {process.system_ns}; pass --namespace") from None
        for decorator in process.sources.config.decorators:
            async with open_hooks(process.api, decorator, self._module) as hooks:
                reconciler = ParentReconciler(process, self.namespaces.served, decorator, self.namespaces.store, hooks)
                # Only the reconciler's cache runs, and not its workers, which would write.
                await alongside(self._show_decorator(decorator, reconciler), reconciler.cache.run())

    async def _show_decorator(self, decorator: Decorator, reconciler: ParentReconciler) -> None:
        deadline = time.monotonic() + _CACHE_WAIT_SECONDS
        namespaces = [""] if decorator.has_cluster_parents else sorted(self.namespaces.served.of(decorator.scope))
        for namespace in namespaces:
            diffs = await self._diffs_once_synced(decorator, reconciler, namespace, deadline)
            for line in "\n".join(diffs).splitlines():
                print(printable(line))
            self.change_count += len(diffs)

    async def _diffs_once_synced(
        self, decorator: Decorator, reconciler: ParentReconciler, namespace: str, deadline: float
    ) -> list[str]:
        """The diffs for one namespace's parents. If a cache has not synced, tries them all again until the deadline."""
        while True:
            diffs: list[str] = []
            try:
                await self._sync_parents(decorator, reconciler, namespace, diffs)
            except Problem as error:
                if isinstance(error, Unsynced) and time.monotonic() < deadline:
                    await asyncio.sleep(_POLL_SECONDS)
                    continue
                self.problems.append(f"{decorator.name}, namespace {namespace}: {error}")
            return diffs

    async def _sync_parents(
        self, decorator: Decorator, reconciler: ParentReconciler, namespace: str, diffs: list[str]
    ) -> None:
        for key in reconciler.parent_keys(namespace):
            for message in await _problems_of_sync(reconciler, key, diffs):
                self.problems.append(f"{decorator.name}, {key}: {message}")


async def _problems_of_sync(reconciler: ParentReconciler, key: ObjectKey, diffs: list[str]) -> list[str]:
    """Adds one parent's changes to `diffs`, and returns what went wrong. A failing hook hides no other parent."""
    try:
        sync = await reconciler.prepare_sync(key, diffs)
        if not sync:
            return []
        await run_sync(sync)
    except Unsynced:
        raise
    except Problem as error:
        return [str(error)]
    return sync.refusals + sync.failures
