"""What the proxy's replicas tell each other, and their successors, in the ConfigMap nsgate-fence.

Each has a key, which names every viewer's watches there and the namespaces that all of them have in full. A replica
that stops or falls silent leaves its watches to the others, who expect them back.
"""

import asyncio
import logging
import math
import time
import uuid
from contextlib import suppress

from nsgate.core.base.errors import Problem
from nsgate.core.base.logs import LogOnce
from nsgate.core.base.tasks import together, within
from nsgate.core.kube.api import MERGE_PATCH, METADATA, Api
from nsgate.core.kube.errors import ObjectMissing
from nsgate.core.kube.kinds import CONFIG_MAPS
from nsgate.core.kube.reflector import Reflector, Target
from nsgate.core.kube.store import Store
from nsgate.core.model import install
from nsgate.core.model.reports import Activity, Report, Viewed
from nsgate.core.runtime.served import ServedNamespaces
from nsgate.proxy.shards import ShardedViewers
from nsgate.proxy.viewers import Viewer, Watch

log = logging.getLogger("nsgate")

_BEAT_SECONDS = 2.0
_SILENT_SECONDS = 7.0
_PAUSE_SECONDS = 0.1
_LATELY_SECONDS = 600
_MAX_REFUSALS = 5


class Replicas:
    def __init__(self, api: Api, system_ns: str, served: ServedNamespaces, sharded: ShardedViewers) -> None:
        self.viewers: dict[str, Viewer] = {}
        self._api, self._system_ns, self._served, self._sharded = api, system_ns, served, sharded
        sharded.shown.connect(self._note_share)
        self._name, self._path = uuid.uuid4().hex[:12], CONFIG_MAPS.path(system_ns, install.FENCE_MAP)
        self._store: Store[dict[str, str]] = Store(lambda obj: obj.get("binaryData") or {})
        self._store.settled.connect(self._read)
        self.ready = self._store.ready
        self._heard: dict[str, tuple[float, str, Report]] = {}
        self._ended: dict[str, str] = {}  # the last words of replicas whose watches we have taken over
        self._wake, self._next_write = asyncio.Event(), asyncio.Event()
        self._log = LogOnce()
        self._activity: dict[str, Activity] = {}

    @property
    def failure(self) -> Problem | None:
        return self._store.failure

    def viewer(self, name: str) -> Viewer:
        if name not in self.viewers:
            self.viewers[name] = Viewer(name, self._sharded.served, self._wake.set)
        return self.viewers[name]

    def note(self, viewer: Viewer, refused: str = "") -> None:
        """A viewer has made a request."""
        if not (activity := self._activity.get(name := f"{viewer.scope} {viewer.username}")):
            activity = self._activity[name] = Activity()
        activity.seen = 0 if viewer.watches else time.time()
        if refused:
            activity.refused.pop(refused, None)
            activity.refused = dict([*activity.refused.items(), (refused[:200], time.time())][-_MAX_REFUSALS:])

    async def run(self) -> None:
        target = Target(CONFIG_MAPS, self._system_ns, install.FENCE_MAP)
        await together(Reflector(self._api, target, self._store).run(), self._report())

    async def flush(self) -> None:
        """Returns once the present state is stored, or has been overdue for so long that the others distrust ours."""
        written = self._next_write
        self._wake.set()
        with suppress(TimeoutError):
            await within(written.wait(), _SILENT_SECONDS)

    async def sign_off(self) -> None:
        with suppress(Problem, TimeoutError):
            await within(self._write(stopped=True), _BEAT_SECONDS)

    async def _report(self) -> None:
        await self.ready.wait()
        await self._served.members.ready.wait()
        while True:
            with suppress(TimeoutError):
                await within(self._wake.wait(), _BEAT_SECONDS)
            for name, (heard, _, _) in list(self._heard.items()):
                if time.monotonic() > heard + _SILENT_SECONDS and not self.failure:
                    self._take_over(name)
            for name in [name for name, viewer in self.viewers.items() if viewer.expire()]:
                del self.viewers[name]
            self._wake.clear()
            written, self._next_write = self._next_write, asyncio.Event()
            try:
                await self._write()
                self._log.forget()
                written.set()
            except Problem as error:
                self._log.say(f"cannot write ConfigMap {install.FENCE_MAP}: {error}")
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _write(self, *, stopped: bool = False) -> None:
        viewers, now = {}, time.monotonic()
        for name, viewer in self.viewers.items():
            if watches := sorted(viewer.watches, key=lambda each: each.until):
                keys = {each.key: None if each.until == math.inf else each.until - now for each in watches}
                viewers[name] = Viewed(keys, sorted(set(watches[0].whole).intersection(*(e.whole for e in watches))))
        data: dict[str, str | None] = dict.fromkeys(self._ended)
        since = time.time() - _LATELY_SECONDS
        for name, activity in list(self._activity.items()):
            activity.refused = {what: at for what, at in activity.refused.items() if at > since}
            if activity.seen < since and not activity.refused:
                del self._activity[name]
        if viewers or self._activity:
            data[self._name] = Report(time.time(), viewers, stopped, self._activity).encode()
        elif self._name in self._stored():
            data[self._name] = None
        if not data:
            return
        try:
            body = {"binaryData": data}
            await self._api.call("PATCH", self._path, body=body, content_type=MERGE_PATCH, accept=METADATA, seconds=5)
        except ObjectMissing:
            meta = {"name": install.FENCE_MAP, "labels": install.LABELS}
            await self._api.apply(self._path, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta})
            await self._api.patch(self._path, body)

    def _note_share(self, name: str, namespace: str) -> None:
        if name in self.viewers:
            self.viewers[name].note_share(namespace)

    def _stored(self) -> dict[str, str]:
        return self._store.get(self._system_ns, install.FENCE_MAP) or {}

    def _read(self) -> None:
        stored = {name: text for name, text in self._stored().items() if name != self._name}
        self._ended = {name: text for name, text in self._ended.items() if stored.get(name) == text}
        for name in self._heard.keys() - stored.keys():
            # With viewers, another replica has taken it for dead, or the ConfigMap was deleted.
            self._take_over(name, only_open=True)
            del self._ended[name]
        for name, text in stored.items():
            if name not in self._ended and self._heard.get(name, (0, ""))[1] != text:
                if not (report := Report.decode(text)):
                    log.warning("%s: removing %s, which is corrupt", install.FENCE_MAP, name)
                    report = Report(0, {}, stopped=True)
                self._note(name, report)
                self._heard[name] = time.monotonic(), text, report
                if report.stopped:
                    self._take_over(name)

    def _note(self, replica: str, report: Report) -> None:
        for name in self.viewers.keys() - report.viewers.keys():
            self.viewers[name].elsewhere.pop(replica, None)
        for name, viewed in report.viewers.items():
            viewer, now = self.viewer(name), time.monotonic()
            before = viewer.elsewhere.get(replica)
            whole = {each: before.whole.get(each, now) if before else -math.inf for each in viewed.whole}
            viewer.elsewhere[replica] = Watch("kinds-on-another-replica", whole)
            for key in (key for key, left in viewed.watches.items() if left is None and not report.stopped):
                for watch in viewer.away(key):  # it has come back there
                    watch.until = now

    def _take_over(self, replica: str, *, only_open: bool = False) -> None:
        _, self._ended[replica], report = self._heard.pop(replica)
        now, silent = time.monotonic(), max(time.time() - report.at, 0)
        for name, viewed in report.viewers.items():
            viewer = self.viewer(name)
            whole = viewer.elsewhere.pop(replica).whole
            known = {each.key for each in viewer.watches if each.until == math.inf}
            for key, left in viewed.watches.items():
                if key not in known and (left is None or not only_open):
                    viewer.watches.append(watch := Watch(key, dict(whole), ended=now - silent))
                    watch.expect(failed=True)
                    watch.until = watch.until if left is None else now + left
        self._wake.set()
