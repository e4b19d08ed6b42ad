"""Going through one resource in one namespace, and correcting each tag that is wrong."""

from dataclasses import dataclass

from nsgate.core.base.errors import Problem
from nsgate.core.base.queue import WorkQueue
from nsgate.core.base.tasks import for_each
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import METADATA_LIST
from nsgate.core.kube.discovery import Discovery, NotServed
from nsgate.core.kube.errors import Expired, NoAnswer, NotFound
from nsgate.core.kube.watch.pager import Page
from nsgate.core.kube.watch.store import key_of
from nsgate.core.runtime.process import Process
from nsgate.keeper.failures import Failures
from nsgate.keeper.patches import RETRY_CEILING, Area, Patches, Ref
from nsgate.keeper.status_writer import StatusWriter

# The patches in flight are shared out among the sweeps, down to the least that one gets. More would only queue in
# the API server, ahead of other clients.
_LANES, _LEAST_LANES = 12, 8


@dataclass
class _Sweep:
    token: str = ""  # of the next page
    again: bool = False  # something changed after this pass began
    unfinished: bool = False  # there were more failures than can be remembered


class Sweeps:
    """They take turns a page at a time, so a large namespace keeps no small one waiting."""

    def __init__(self, process: Process, discovery: Discovery, writer: StatusWriter, patches: Patches) -> None:
        self.failures: Failures[Area] = Failures(writer, "Sweep", "sweep", " in ".join)
        self.queue = WorkQueue(self._sweep_page, self.failures.note, workers=1, ceiling=10)
        self._process, self._discovery, self._patches = process, discovery, patches
        self._sweeps: dict[Area, _Sweep] = {}
        patches.overflowed.connect(self.start)
        patches.overwhelmed.connect(lambda area: self.queue.add(area, self._leave_unfinished(area)))

    def start(self, area: Area) -> None:
        self._sweeps.setdefault(area, _Sweep()).again = True
        self.queue.add(area)

    def is_under_way(self, area: Area) -> bool:
        return area in self._sweeps and area not in self.failures.reports

    def __contains__(self, area: Area) -> bool:
        return area in self._sweeps

    async def _sweep_page(self, area: Area) -> float | None:
        if not (sweep := self._sweeps.get(area)):
            return None
        if not sweep.token:
            sweep.again = sweep.unfinished = False
        page = await self._read_page(area, sweep)
        self._patches.note_version(page.metadata)
        await self._correct(area[0], page)
        sweep.token = page.token
        if sweep.token or sweep.again:
            return 0
        del self._sweeps[area]
        if sweep.unfinished:
            return self._leave_unfinished(area)
        self.failures.forget(area)
        return None

    async def _correct(self, resource: str, page: Page) -> None:
        patches, timeouts = self._patches, 0

        async def fix(obj: Json) -> None:
            nonlocal timeouts
            ref = Ref(resource, *key_of(obj))
            if patches.retry_if_stuck(ref):
                return
            try:
                if timeouts >= _LEAST_LANES:  # free this worker for other namespaces
                    raise Problem("patches in its namespace are timing out")
                await patches.fix_now(ref, obj)
            except Problem as error:
                timeouts += isinstance(error, NoAnswer)
                patches.retry_later(ref, error)

        wrong = (obj for obj in page.objects() if patches.changes(resource, obj))
        await for_each(wrong, fix, max(_LANES // len(self._sweeps), _LEAST_LANES))

    async def _read_page(self, area: Area, sweep: _Sweep) -> Page:
        resource, namespace = area
        if resource not in self._process.sources.config.tagging:
            return Page({})
        try:
            kind = await self._discovery.find(resource)
            return await self._process.api.page(kind.path(namespace), {"continue": sweep.token}, METADATA_LIST)
        except NotServed:
            return Page({})  # its watch lists all of it when it appears
        except NotFound:
            self._discovery.forget(resource)
            raise
        except Expired:
            sweep.token = ""
            raise

    def _leave_unfinished(self, area: Area) -> float:
        self._sweeps.setdefault(area, _Sweep()).unfinished = True
        self.failures.note(area, Problem("more objects cannot be patched than are listed here"))
        return RETRY_CEILING
