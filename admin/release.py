"""`nsgate release`: ending a drain so that no running operator sees its objects vanish.

A drain that waits only for clean-ups just ends. One that holds the operator's own objects takes these steps:

1. Check that the viewers' Pods can be replaced.
2. Store the release together with `replacing.SCOPE`. The proxy now turns all of the scope's viewers away.
3. Wait until the drain is over and the tags are gone.
4. Store the uids of the viewers' Pods in that key. The proxy now serves Pods that are newer.
5. Delete those Pods, wait until they are gone, and remove the key.

The key says how far a run has come, so another run finishes one that was interrupted.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import msgspec

from nsgate.admin.reading import pods as operator_pods
from nsgate.admin.reading.installed import Installed, is_held
from nsgate.core.base.errors import Problem, first_few, quote
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import METADATA_LIST
from nsgate.core.kube.discovery import Discovery, NotServed
from nsgate.core.kube.errors import Conflict
from nsgate.core.kube.kinds import CONFIG_MAPS, LEASES
from nsgate.core.model import install, status
from nsgate.core.model.scope import Scope
from nsgate.core.model.status import Draining, Replacing, Status

_POLL_SECONDS = 0.2
_CLAIM_TRIES = 20
_KEEPER_IS_SILENT = "the release is recorded, but the keeper has not acted on it; is it running?"


@dataclass(frozen=True)
class Release:
    """The release of one namespace from one scope. `seconds` limits each wait, and `say` is told of progress."""

    installed: Installed
    scope: Scope
    namespace: str
    seconds: float
    say: Callable[[str], None]

    async def run(self, operator_stopped: bool) -> list[str]:
        """Returns what the drain was waiting for."""
        stored = await self.installed.status()
        draining = stored.draining(self.scope.name)
        entry = draining.get(self.namespace)
        unfinished = stored.replacing(self.scope.name)
        if unfinished and unfinished.namespace == self.namespace:
            await self._replace(unfinished)
            if not entry:
                return []
            if not await self._same_drain(entry):
                return entry.waiting_for
        if not entry:
            others = f"these are: {', '.join(list(draining)[:20])}" if draining else "none is"
            raise Problem(
                f"namespace {quote(self.namespace)} is not draining from scope {quote(self.scope.name)}; {others}"
            )
        if not entry.holds_objects:
            blocked = await self._end_clean_ups(entry)
            if not blocked:
                return entry.waiting_for
            entry = blocked
        if self.scope.viewers:
            await self._check_pods(operator_stopped)
            await self._replace(await self._claim(entry))
        elif operator_stopped:
            await self._end_while_stopped(entry)
        else:
            raise Problem(self._must_stop(f"scope {quote(self.scope.name)} has no viewer whose Pods could be replaced"))
        return entry.waiting_for

    @property
    def _release_key(self) -> str:
        return status.release_key(self.scope.name, self.namespace)

    @property
    def _replacing_key(self) -> str:
        return status.REPLACING + self.scope.name

    def _must_stop(self, cause: str) -> str:
        return (
            f"nothing was changed: namespace {quote(self.namespace)} holds the operator's objects, which a running "
            f"operator would take for deleted, and {cause}. Stop the operator, run this again with "
            "--operator-stopped, and start the operator afterwards"
        )

    async def _end_clean_ups(self, entry: Draining) -> Draining | None:
        """Releases a drain that seems to hold no objects. If the keeper finds some after all, returns its entry."""

        async def is_answered() -> bool:
            now = await self._same_drain(entry)
            return now is None or now.holds_objects

        await self.installed.patch_status({self._release_key: entry.since})
        if not await _comes_true(is_answered, self.seconds):
            raise Problem(_KEEPER_IS_SILENT)
        blocked = await self._same_drain(entry)
        if blocked:
            await self.installed.patch_status({self._release_key: None})
        return blocked

    async def _end_while_stopped(self, entry: Draining) -> None:
        await self.installed.patch_status({self._release_key: entry.since + status.OPERATOR_STOPPED})
        try:
            await self._wait_until_out(entry)
        except Problem as error:
            raise Problem(
                f"{error}\nKeep the operator stopped until the namespace is out and its tags are gone."
            ) from None

    async def _same_drain(self, entry: Draining) -> Draining | None:
        """The stored entry of this drain, or None once the drain is over."""
        now = (await self.installed.status()).draining(self.scope.name).get(self.namespace)
        return now if now and now.since == entry.since else None

    async def _check_pods(self, operator_stopped: bool) -> None:
        api = self.installed.api
        for account in self.scope.viewers:
            pods = await operator_pods.pods_of(api, account)
            if not pods and not operator_stopped:
                raise Problem(self._must_stop(f"viewer {account} runs in no Pod that could be replaced"))
            for pod in pods:
                try:
                    await operator_pods.check_replaceable(api, pod)
                except Problem as error:
                    raise Problem(f"nothing was changed: the operator must be replaced, and {error}") from None
        # The operator is turned away until the keeper has acted, so do not begin without one.
        lease = await api.get(LEASES.path(self.installed.system_ns, install.process_name("keeper")))
        if not lease or not is_held(lease):
            raise Problem("nothing was changed: no keeper is leading; start it, and run this again")

    async def _claim(self, entry: Draining) -> Replacing:
        """Stores the release and the scope's `replacing` key in one write, unless another release has that key."""
        api, replacing = self.installed.api, Replacing(self.namespace)
        path = CONFIG_MAPS.path(self.installed.system_ns, install.STATUS_MAP)
        data = {self._release_key: entry.since, self._replacing_key: _encoded(replacing)}
        for _ in range(_CLAIM_TRIES):
            stored = await api.call("GET", path)
            if other := Status(stored.get("data") or {}).replacing(self.scope.name):
                raise Problem(
                    f"nothing was changed: the release of {other.namespace} is not finished; "
                    f"wait for it, or finish it with `nsgate release {self.scope.name} {other.namespace}`"
                )
            unchanged = {"resourceVersion": stored["metadata"]["resourceVersion"]}
            try:
                await api.patch(path, {"metadata": unchanged, "data": data})
            except Conflict:
                continue
            return replacing
        raise Problem(f"nothing was changed: ConfigMap {install.STATUS_MAP} keeps changing; run this again")

    async def _replace(self, replacing: Replacing) -> None:
        """Takes the steps that are left once `replacing` is stored."""
        try:
            uids = replacing.pods
            if uids is None:
                self.say("The proxy turns the operator away until its Pods are replaced.")
                await self._finish_drain()
                uids = sorted(pod["metadata"]["uid"] for pod in await self._pods())
                await self.installed.patch_status({self._replacing_key: _encoded(Replacing(self.namespace, uids))})
            await self._delete_pods(uids)
            await self.installed.patch_status({self._replacing_key: None})
        except Problem as error:
            raise Problem(
                f"{error}\nThe proxy turns the operator away until the release is finished: "
                f"run `nsgate release {self.scope.name} {self.namespace}` again."
            ) from None

    async def _finish_drain(self) -> None:
        stored = await self.installed.status()
        entry = stored.draining(self.scope.name).get(self.namespace)
        if entry and not stored.is_released(self.scope.name, self.namespace, entry.since):
            # The namespace has joined and left again since the run that was interrupted.
            await self.installed.patch_status({self._release_key: entry.since})
        await self._wait_until_out(entry)

    async def _wait_until_out(self, entry: Draining | None) -> None:
        """Returns once an operator that starts now cannot see the namespace, or the namespace has joined again."""
        discovery = Discovery(self.installed.api)

        async def is_over() -> bool:
            return entry is None or await self._same_drain(entry) is None

        async def is_untagged() -> bool:
            rejoined = self.namespace in (await self.installed.status()).held.get(self.scope.name, ())
            return rejoined or not await self._has_tags(discovery)

        if not await _comes_true(is_over, self.seconds):
            raise Problem(_KEEPER_IS_SILENT)
        if not await _comes_true(is_untagged, self.seconds):
            raise Problem(
                f"the drain is over, but objects in {self.namespace} still have the tag {self.scope.tag}, and an "
                f"operator that starts now would see them vanish; `nsgate disable {self.scope.name} {self.namespace} "
                "--wait` waits for the keeper to remove it, and `nsgate status` says what stops the keeper"
            )

    async def _has_tags(self, discovery: Discovery) -> bool:
        query = {"labelSelector": str(self.scope.tag)}
        for resource in self.scope.tagged:
            try:
                kind = await discovery.find(resource)
            except NotServed:
                continue
            async for _ in self.installed.api.items(kind.path(self.namespace), query, METADATA_LIST):
                return True
        return False

    async def _pods(self) -> list[Json]:
        pods = []
        for account in self.scope.viewers:
            pods += await operator_pods.pods_of(self.installed.api, account)
        return pods

    async def _delete_pods(self, uids: list[str]) -> None:
        async def remaining() -> list[Json]:
            return [pod for pod in await self._pods() if pod["metadata"]["uid"] in uids]

        async def are_gone() -> bool:
            return not await remaining()

        pods = await remaining()
        for pod in pods:
            await operator_pods.delete(self.installed.api, pod)
            self.say(f"Deleted Pod {operator_pods.title(pod)}.")
        grace = max(map(operator_pods.grace_seconds, pods), default=0)
        if not await _comes_true(are_gone, self.seconds + grace):
            names = [operator_pods.title(pod) for pod in await remaining()]
            raise Problem(f"these Pods are still there: {first_few(names)}; look at their nodes and their finalizers")


def _encoded(replacing: Replacing) -> str:
    return msgspec.json.encode(replacing).decode()


async def _comes_true(condition: Callable[[], Awaitable[bool]], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not await condition():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(_POLL_SECONDS)
    return True
