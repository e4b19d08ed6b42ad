"""The decorator process, and its dry run."""

import asyncio
import time
from contextlib import ExitStack
from functools import partial
from types import ModuleType

import aiohttp

from nsgate.core.base.errors import Problem
from nsgate.core.base.logs import printable
from nsgate.core.base.tasks import Supervisor, alongside, together, with_timeout
from nsgate.core.kube.kinds import NAMESPACES
from nsgate.core.kube.watch.cache import Unsynced
from nsgate.core.kube.watch.entry import Packer
from nsgate.core.kube.watch.store import Store
from nsgate.core.kube.watch.watcher import Target, Watcher
from nsgate.core.model import install
from nsgate.core.model.clusters import LOCAL
from nsgate.core.model.decorators import Decorator
from nsgate.core.runtime.members import Members
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.served import Served, ServedNamespaces
from nsgate.core.sharding.assignment import CLUSTER_SCOPED
from nsgate.core.sharding.leadership import Leadership
from nsgate.core.sharding.share import Share, Spanning
from nsgate.decorator.hooks import Hooks
from nsgate.decorator.objects import Objects
from nsgate.decorator.parents import Parents

_PREVIEW_PATIENCE = 20


class _Shared:
    def __init__(self, process: Process, module: ModuleType | None) -> None:
        self.process, self._module = process, module
        self.served = ServedNamespaces(LOCAL, Members(process.api, process.sources))
        self._namespaces = Store(Packer().pack)  # whole, as hooks are sent them

    async def run(self) -> None:
        await together(self.served.run(), Watcher(self.process.api, Target(NAMESPACES), self._namespaces).run())

    async def ready(self) -> None:
        await self.served.members.ready.wait()
        await self._namespaces.ready.wait()

    def assemble(self, decorator: Decorator, session: aiohttp.ClientSession, served: Served) -> tuple[Objects, Parents]:
        objects = Objects(served, self._namespaces, decorator)
        return objects, Parents(
            self.process, served, decorator, objects, Hooks(self.process.api, decorator, session, self._module)
        )


def _hook_session() -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=1)
    return aiohttp.ClientSession(
        connector=connector, cookie_jar=aiohttp.DummyCookieJar(), timeout=aiohttp.ClientTimeout()
    )


async def serve(process: Process, module: ModuleType | None) -> None:
    shared, sources = _Shared(process, module), process.sources
    active: dict[str, Parents] = {}
    process.health.needs["the namespaces"] = shared.served.members.ready.is_set
    election = Leadership(
        process,
        "decorator",
        install.process_name("decorator"),
        shared.served,
        lambda: {each.scope for each in sources.config.decorators},
        lambda: [each for parents in active.values() for each in parents.problems()],
    )

    def wanted(served: Served) -> dict[str, Decorator]:
        """By their whole text, so that one that changes starts afresh."""
        spans = not isinstance(served, Share) or served.holds(CLUSTER_SCOPED)
        return {it.model_dump_json(): it for it in sources.config.decorators if spans or not it.spans_namespaces}

    async def decorate(served: Served, key: str) -> None:
        decorator = wanted(served)[key]
        served = Spanning(served) if isinstance(served, Share) and decorator.spans_namespaces else served
        async with _hook_session() as session:
            active[key] = shared.assemble(decorator, session, served)[1]
            try:
                await active[key].run()
            finally:
                del active[key]

    async def term(served: Served) -> None:
        await shared.ready()
        running = Supervisor(partial(decorate, served))

        def review() -> None:
            running.want(wanted(served))

        with ExitStack() as stack:
            stack.enter_context(served.members.reviewed.connected(review))
            if isinstance(served, Share):
                stack.enter_context(served.cluster_scoped_moved.connected(review))
            review()
            await running.run()

    await together(shared.run(), election.lead(lambda served: partial(term, served)))


async def preview(process: Process, module: ModuleType | None) -> None:
    """Calls the hooks for real, and writes nothing."""
    shared, changes = _Shared(process, module), 0
    problems: list[str] = []

    async def show(decorator: Decorator, parents: Parents) -> None:
        nonlocal changes
        deadline = time.monotonic() + _PREVIEW_PATIENCE
        for namespace in [""] if decorator.has_cluster_parents else sorted(shared.served.of(decorator.scope)):
            while True:
                diffs: list[str] = []
                try:
                    for place in list(parents.places(namespace)):
                        if work := await parents.begin(place, diffs):
                            await work.run()
                            found = filter(None, work.refusals + work.failures)
                            problems.extend(f"{decorator.name}, {place}: {each}" for each in found)
                except Problem as error:
                    if isinstance(error, Unsynced) and time.monotonic() < deadline:
                        await asyncio.sleep(0.1)
                        continue
                    problems.append(f"{decorator.name}, namespace {namespace}: {error}")
                break
            for line in "\n".join(diffs).splitlines():
                print(printable(line))
            changes += len(diffs)

    async def show_all() -> None:
        try:
            await with_timeout(shared.ready(), _PREVIEW_PATIENCE)
        except TimeoutError:
            raise Problem(f"found no config in namespace {process.system_ns}; pass --namespace") from None
        for decorator in process.sources.config.decorators:
            async with _hook_session() as session:
                objects, parents = shared.assemble(decorator, session, shared.served)
                await alongside(show(decorator, parents), objects.run())

    await alongside(show_all(), shared.run())
    print(f"# {changes} changes")
    if problems:
        raise Problem("\n".join(problems))
