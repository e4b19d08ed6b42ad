"""The entry point of `nsgate decorator`: takes the Lease, and runs each decorator that the live config lists."""

from contextlib import ExitStack
from functools import partial
from types import ModuleType

from nsgate.core.base.tasks import Supervisor, together
from nsgate.core.model import install
from nsgate.core.model.decorators import Decorator
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.served import Served
from nsgate.core.sharding.assignment import CLUSTER_SCOPED
from nsgate.core.sharding.leadership import Leadership
from nsgate.core.sharding.share import Share, Spanning
from nsgate.decorator.hooks import open_hooks
from nsgate.decorator.namespaces import NamespaceWatches
from nsgate.decorator.reconciler import ParentReconciler


async def serve(process: Process, module: ModuleType | None) -> None:
    """Serves until cancelled. `module` holds the hooks that are Python functions, if `--hooks` names one."""
    await _DecoratorProcess(process, module).run()


class _DecoratorProcess:
    """Runs the decorators. Each is keyed by its config as JSON, so a decorator whose config changes is restarted."""

    def __init__(self, process: Process, module: ModuleType | None) -> None:
        self._process = process
        self._module = module
        self._namespaces = NamespaceWatches(process)
        self._reconcilers: dict[str, ParentReconciler] = {}

    async def run(self) -> None:
        served = self._namespaces.served
        self._process.health.needs["the namespaces"] = served.members.ready.is_set
        lease_name = install.process_name("decorator")
        leadership = Leadership(self._process, "decorator", lease_name, served, self._scope_names, self._problems)
        await together(self._namespaces.run(), leadership.lead(lambda share: partial(self._lead, share)))

    def _scope_names(self) -> set[str]:
        return {decorator.scope for decorator in self._process.sources.config.decorators}

    def _problems(self) -> list[str]:
        problems = []
        for reconciler in self._reconcilers.values():
            problems += reconciler.problems()
        return problems

    async def _lead(self, served: Served) -> None:
        """One term of leadership over `served`: all served namespaces or, with shards, this replica's share."""
        await self._namespaces.wait_until_synced()
        tasks = Supervisor(partial(self._run_decorator, served))

        def follow_config() -> None:
            tasks.want(self._wanted_decorators(served))

        with ExitStack() as subscriptions:
            subscriptions.enter_context(served.members.reviewed.connected(follow_config))
            if isinstance(served, Share):
                subscriptions.enter_context(served.cluster_scoped_moved.connected(follow_config))
            follow_config()
            await tasks.run()

    def _wanted_decorators(self, served: Served) -> dict[str, Decorator]:
        """The decorators that this replica runs. One that spans namespaces runs only with the cluster-scoped shard."""
        may_span = not isinstance(served, Share) or served.holds(CLUSTER_SCOPED)
        return {
            decorator.model_dump_json(): decorator
            for decorator in self._process.sources.config.decorators
            if may_span or not decorator.spans_namespaces
        }

    async def _run_decorator(self, served: Served, config_json: str) -> None:
        decorator = self._wanted_decorators(served)[config_json]
        if isinstance(served, Share) and decorator.spans_namespaces:
            served = Spanning(served)
        async with open_hooks(self._process.api, decorator, self._module) as hooks:
            reconciler = ParentReconciler(self._process, served, decorator, self._namespaces.store, hooks)
            self._reconcilers[config_json] = reconciler
            try:
                await reconciler.run()
            finally:
                del self._reconcilers[config_json]
