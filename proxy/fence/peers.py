"""What the proxies tell each other, and their successors, in the ConfigMap nsgate-fence.

An operator Pod's watches and its writes may go through different proxies, and a proxy refuses writes in a namespace
that the Pod has seen only in part (the *fence*). So each proxy must know what its *peers*, the other proxies, have sent
to the Pod. `nsgate status` reads the same reports, for the operators' activity and troubles.

Each proxy with something to report has a key, which holds a `ProxyReport` and is written about every two seconds, and
after each change. When a proxy stops or falls silent, its peers *take over*: they count the watches that it reported as
ended watches of their own, and remove its key.

A fence has *lifted* when writes pass again after one was refused. Every proxy then sends that namespace's objects to
the Pod again.
"""

import asyncio
import logging
import time
import uuid
from contextlib import suppress
from typing import get_args

from prometheus_client import Gauge

from nsgate.core.base.errors import Problem
from nsgate.core.base.logs import LogOnce
from nsgate.core.base.tasks import together, with_timeout
from nsgate.core.kube.client.api import METADATA, Api
from nsgate.core.kube.errors import ObjectMissing
from nsgate.core.model import install
from nsgate.core.model.proxy_reports import Activity, ClientId, ProxyReport, Trouble, TroubleType, resource_of
from nsgate.core.runtime.peers import Heartbeats, PeerMap
from nsgate.proxy.clients import TIMINGS, Client, Clients

log = logging.getLogger("nsgate")
PROBLEMS = Gauge("nsgate_proxy_problems", "What has gone wrong for viewers, and lasts.", ["type"])

_BEAT_SECONDS = 2.0  # between two reports while nothing changes
_SILENT_SECONDS = 7.0  # a proxy whose key has not changed for this long is taken for dead
_WRITE_SECONDS = 5
_PAUSE_SECONDS = 0.1  # after each report, so that a burst of changes makes one write
_LIFTED_SECONDS = 10  # how long a lifted fence is reported
_TROUBLED_SECONDS = 70  # how long a silent Pod's troubles are still reported, as the Pod may be backing off
_WRITING_SECONDS = 12  # a Pod that has been silent for longer may be gone, and then no write is being refused
_ACTIVITY_SECONDS = 600  # how long a viewer's last request, and each of its 403s, is reported
_MAX_FORBIDDEN = 5  # how many requests that got a 403 are kept for one viewer
_MAX_FORBIDDEN_LENGTH = 200  # of the text that describes one such request
_MAX_LAST_REPORT_BYTES = 400 << 10  # a ConfigMap holds 1 MiB, and two proxies may stop at once


class Peers:
    """Writes this proxy's report, and passes the other proxies' reports to each client's `FenceState`."""

    def __init__(self, api: Api, system_ns: str, clients: Clients) -> None:
        self._clients = clients
        self._name = uuid.uuid4().hex[:12]  # this proxy's key in the ConfigMap
        self._map = PeerMap(api, system_ns, install.FENCE_MAP, self._read, _WRITE_SECONDS)
        self.ready = self._map.ready
        self._heartbeats = Heartbeats()
        self._reports: dict[str, ProxyReport] = {}  # the last report of each other proxy that is alive
        self._taken_over: set[str] = set()  # the proxies whose keys are to be removed
        self._wake = clients.fence_changed  # set when a report is to be written at once
        self._flushes: list[asyncio.Event] = []  # one for each `flush` whose report has not been stored yet
        self._log = LogOnce()
        self._activity: dict[str, Activity] = {}  # by viewer
        self._lifted: dict[tuple[ClientId, str], float] = {}  # when a fence lifted, by client and namespace

    @property
    def failure(self) -> Problem | None:
        """Why the watch of the ConfigMap is down, if it is. The other proxies' reports may then be out of date."""
        return self._map.failure

    def note_request(self, client: Client) -> None:
        """Records that the client's viewer has just sent a request, for `nsgate status`."""
        self._activity.setdefault(client.id.viewer, Activity()).seen = time.time()

    def note_forbidden(self, client: Client, what: str) -> None:
        """Keeps the last few requests for which a viewer lacked the right, for `nsgate status`."""
        refused = self._activity.setdefault(client.id.viewer, Activity()).refused
        request = what[:_MAX_FORBIDDEN_LENGTH]
        refused.pop(request, None)  # so that a repeated request moves to the end
        refused[request] = time.time()
        if len(refused) > _MAX_FORBIDDEN:
            oldest = next(iter(refused))
            del refused[oldest]

    def note_lifted(self, client: Client, namespace: str) -> None:
        """Reports a lifted fence, so that the other proxies' watches send the namespace to this client again."""
        self._lifted[client.id, namespace] = time.time()
        self._wake.set()

    async def run(self) -> None:
        await together(self._map.run(), self._keep_reporting())

    async def flush(self) -> None:
        """Waits until the present state is stored, or until the peers would have taken this proxy for dead."""
        written = asyncio.Event()
        self._flushes.append(written)
        self._wake.set()
        with suppress(TimeoutError):
            await with_timeout(written.wait(), _SILENT_SECONDS)

    async def sign_off(self) -> None:
        """Writes the last report, from which the other proxies take over at once."""
        with suppress(Problem, TimeoutError):
            await with_timeout(self._write(stopped=True), _BEAT_SECONDS)

    async def _keep_reporting(self) -> None:
        """Takes over from the silent proxies and writes a report, at each beat and after each change."""
        await self.ready.wait()
        while True:
            with suppress(TimeoutError):
                await with_timeout(self._wake.wait(), _BEAT_SECONDS)
            for name in list(self._reports):
                is_silent = self._heartbeats.silence(name, time.monotonic()) > _SILENT_SECONDS
                if is_silent and not self.failure:  # while the watch is down, every proxy seems silent
                    self._take_over(name, fell_silent=True)
            self._wake.clear()
            earlier_flushes = list(self._flushes)  # a `flush` from now on needs a later report than this one
            try:
                await self._write()
                self._log.forget()
                for written in earlier_flushes:
                    written.set()
                    self._flushes.remove(written)
            except Problem as error:
                self._log.say(f"cannot write ConfigMap {install.FENCE_MAP}: {error}")
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _write(self, *, stopped: bool = False) -> None:
        """Stores this proxy's report, and removes the keys of the proxies that it has taken over from.

        A proxy with nothing to report removes its own key too.
        """
        report = self._report(stopped=stopped)
        if stopped:
            self._add_resume_points(report)
        changes: dict[str, str | None] = dict.fromkeys(self._taken_over)  # None removes a key
        if report.viewers or report.activity:
            changes[self._name] = report.encode()
        elif self._name in self._stored():
            changes[self._name] = None
        if not changes:
            return
        body = {"binaryData": changes}
        try:
            await self._map.patch(body, accept=METADATA)
        except ObjectMissing:
            await self._map.create()
            await self._map.patch(body, accept=METADATA)

    def _report(self, *, stopped: bool) -> ProxyReport:
        """Builds this proxy's report of the present state."""
        self._forget_old()
        report = ProxyReport(time.time(), {}, stopped, self._activity, troubles=self._troubles())
        for client in self._clients:
            if watches := client.fence.report():
                report.viewers[str(client.id)] = watches
            is_in_touch = time.monotonic() < client.fence.contact.heard_here_at + TIMINGS.contact_gap / 2
            if is_in_touch:
                report.callers.append(str(client.id))
        for (client_id, namespace), at in self._lifted.items():
            report.lifted.setdefault(str(client_id), {})[namespace] = at
        return report

    def _add_resume_points(self, report: ProxyReport) -> None:
        """Adds where each Pod's merged watches ended, for as many Pods as fit. The other Pods will list again."""
        for client in self._clients:
            points = client.resume_points()
            if client.id.pod and points:  # callers whose token names no Pod cannot be told apart
                report.resume_points[str(client.id)] = points
        while report.resume_points and len(report.encode()) > _MAX_LAST_REPORT_BYTES:
            report.resume_points.popitem()

    def _troubles(self) -> list[Trouble]:
        """Returns the lasting troubles of the Pods that were heard lately, and sets the metric that counts them."""
        troubles = []
        for client in self._clients:
            silence = time.monotonic() - client.fence.contact.heard_at
            if silence < _TROUBLED_SECONDS:
                fenced = client.fence.missing() if silence < _WRITING_SECONDS else {}
                troubles += client.troubles.report(client.id.viewer, fenced)
        for trouble_type in get_args(TroubleType):
            count = sum(trouble.type == trouble_type for trouble in troubles)
            PROBLEMS.labels(trouble_type).set(count)
        return troubles

    def _forget_old(self) -> None:
        now = time.time()
        self._lifted = {key: at for key, at in self._lifted.items() if now < at + _LIFTED_SECONDS}
        for viewer, activity in list(self._activity.items()):
            activity.refused = {what: at for what, at in activity.refused.items() if now < at + _ACTIVITY_SECONDS}
            if now > activity.seen + _ACTIVITY_SECONDS and not activity.refused:
                del self._activity[viewer]

    def _stored(self) -> dict[str, str]:
        """Returns each proxy's encoded report by its name, as the watch last showed the ConfigMap."""
        config_map = self._map.watched or {}
        return config_map.get("binaryData") or {}

    def _read(self) -> None:
        """Takes in the other proxies' reports that have changed or gone. Called after each change of the ConfigMap."""
        stored = {name: text for name, text in self._stored().items() if name != self._name}
        changed = self._heartbeats.note(stored, time.monotonic())
        for name in self._reports.keys() - stored.keys():
            # The proxy's key is gone. It had nothing more to report, a third proxy has taken it for dead, or the
            # ConfigMap was deleted.
            self._take_over(name, fell_silent=True)
        self._taken_over &= stored.keys() - changed  # a proxy that writes again is alive after all
        for name in changed:
            self._read_report(name, stored[name])

    def _read_report(self, name: str, text: str) -> None:
        """Passes one proxy's new report on to the clients. A corrupt report counts as the last of a stopped proxy."""
        report = ProxyReport.decode(text)
        if not report:
            log.warning("%s: removing %s, which is corrupt", install.FENCE_MAP, name)
            report = ProxyReport(0, {}, stopped=True)
        before = self._reports.get(name) or ProxyReport(0, {})
        self._reports[name] = report
        for client_name, watches in report.viewers.items():
            client = self._clients.get(ClientId.parse(client_name))
            # The watch may resume here. Its events must then not overtake the Pod's writes, so those are recorded.
            for key in watches.watches:
                client.own_writes.track(resource_of(key))
        for client in self._clients:
            client_name = str(client.id)
            client.fence.peer_reported(name, report.viewers.get(client_name))
            if client_name in report.callers:
                client.fence.heard(by_peer=True)
            for point in report.resume_points.get(client_name, ()):
                client.take_over(point)
            lifted_now = report.lifted.get(client_name, {})
            lifted_before = before.lifted.get(client_name, {})
            for namespace, _ in lifted_now.items() - lifted_before.items():
                client.show_anew.send(namespace)
        if report.stopped:
            self._take_over(name, fell_silent=False)

    def _take_over(self, name: str, *, fell_silent: bool) -> None:
        """Counts the watches of a proxy that is gone as ended watches of this proxy, and marks its key for removal."""
        del self._reports[name]
        self._taken_over.add(name)
        for client in self._clients:
            client.fence.peer_gone(name, fell_silent=fell_silent)
        self._wake.set()
