"""`nsgate release`: ends a namespace's drain so that no running operator sees its objects vanish.

A namespace that has opted out drains: it stays served while the operator has work there. A drain that waits only for
finalizers can simply end. A drain that waits for the operator's own objects cannot, because a running operator would
take those objects for deleted. So the operator's Pods are replaced, in these steps:

1. Check that the Pods of the scope's viewers (the ServiceAccounts that read through nsgate's proxy) can be replaced.
2. Store the release in the status ConfigMap, with the key `replacing.SCOPE`. The proxy now refuses the scope's viewers.
3. Wait until the drain is over and the scope's labels (tags) are gone from the namespace's objects.
4. Store the uids of the viewers' Pods in that key. The proxy now serves Pods that are newer.
5. Delete those Pods, wait until they are gone, and remove the key.

The key says how far a run has come, so another run finishes one that was interrupted.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import msgspec
from kubernetes_asyncio.client import V1Pod

from nsgate.admin.reading.installed import Installed
from nsgate.admin.reading.pods import pod_title, running_pods
from nsgate.core.base.errors import Problem, first_few, quote
from nsgate.core.kube.client.api import METADATA_LIST
from nsgate.core.kube.discovery import Discovery, NotServed
from nsgate.core.kube.errors import ApiError, Conflict, ObjectMissing
from nsgate.core.kube.kinds import PODS
from nsgate.core.model import install, status
from nsgate.core.model.scope import Scope
from nsgate.core.model.status import Draining, Replacing, Status

_POLL_SECONDS = 0.2
_TRIES_ON_CONFLICT = 20
_MAX_NAMES_IN_MESSAGE = 20
_KEEPER_IS_SILENT = "the release is recorded, but the keeper has not acted on it; is it running?"


@dataclass(frozen=True)
class Release:
    """The release of one namespace from one scope. `seconds` limits each wait, and `say` prints the progress."""

    installed: Installed
    scope: Scope
    namespace: str
    seconds: float
    say: Callable[[str], None]

    async def run(self, operator_stopped: bool) -> list[str]:
        """Ends the drain, and returns what the drain was still waiting for."""
        stored = await self.installed.status()
        drains = stored.draining(self.scope.name)
        drain = drains.get(self.namespace)
        interrupted = stored.replacing(self.scope.name)
        if interrupted and interrupted.namespace == self.namespace:
            await self._replace_pods(interrupted)
            if not drain:
                return []
            if not await self._reread(drain):
                return drain.waiting_for
        if not drain:
            raise self._not_draining(list(drains))

        if not drain.holds_objects:
            drain_with_objects = await self._try_simple_release(drain)
            if not drain_with_objects:
                return drain.waiting_for
            drain = drain_with_objects
        if self.scope.viewers:
            await self._check_replaceable(operator_stopped)
            await self._replace_pods(await self._start_replacing(drain))
        elif operator_stopped:
            await self._release_while_stopped(drain)
        else:
            raise self._must_stop(f"scope {quote(self.scope.name)} has no viewer whose Pods could be replaced")
        return drain.waiting_for

    @property
    def _release_key(self) -> str:
        """The key in the status that asks the keeper to end the drain. Its value is the drain's start time."""
        return status.release_key(self.scope.name, self.namespace)

    @property
    def _replacing_key(self) -> str:
        return status.REPLACING + self.scope.name

    def _not_draining(self, draining: list[str]) -> Problem:
        others = f"these are: {', '.join(draining[:_MAX_NAMES_IN_MESSAGE])}" if draining else "no namespace is"
        return Problem(
            f"namespace {quote(self.namespace)} is not draining from scope {quote(self.scope.name)}; {others}. "
            "Only a namespace that has opted out and is still served can be released. "
            f"To opt a member out, run `nsgate disable {self.scope.name} {self.namespace}`"
        )

    def _must_stop(self, cause: str) -> Problem:
        return Problem(
            f"nothing was changed: namespace {quote(self.namespace)} holds the operator's objects, which a running "
            f"operator would take for deleted, and {cause}. Stop the operator, run this again with "
            "--operator-stopped, and start the operator afterwards"
        )

    async def _reread(self, drain: Draining) -> Draining | None:
        """Reads the drain's latest state. Returns None once this drain is over, even if another has begun since."""
        stored = await self.installed.status()
        latest = stored.draining(self.scope.name).get(self.namespace)
        return latest if latest and latest.since == drain.since else None

    async def _try_simple_release(self, drain: Draining) -> Draining | None:
        """Releases a drain that seems to wait for finalizers only, and returns None.

        If the keeper finds the operator's objects after all, takes the release back and returns the updated drain.
        """

        async def keeper_has_answered() -> bool:
            latest = await self._reread(drain)
            return latest is None or latest.holds_objects

        await self.installed.patch_status({self._release_key: drain.since})
        if not await _comes_true(keeper_has_answered, self.seconds):
            raise Problem(_KEEPER_IS_SILENT)
        drain_with_objects = await self._reread(drain)
        if drain_with_objects:
            await self.installed.patch_status({self._release_key: None})
        return drain_with_objects

    async def _release_while_stopped(self, drain: Draining) -> None:
        """Releases a drain with objects in a scope with no viewers, whose operator the user has stopped."""
        await self.installed.patch_status({self._release_key: drain.since + status.OPERATOR_STOPPED})
        try:
            await self._wait_until_out(drain)
        except Problem as error:
            raise Problem(
                f"{error}\nKeep the operator stopped until the namespace is out and its tags are gone."
            ) from None

    async def _check_replaceable(self, operator_stopped: bool) -> None:
        """Step 1. Raises a Problem unless all further steps can be expected to work."""
        for account in self.scope.viewers:
            pods = await running_pods(self.installed, account)
            if not pods and not operator_stopped:
                raise self._must_stop(f"the operator's ServiceAccount {account} runs in no Pod that could be replaced")
            for pod in pods:
                obstacle = await _why_not_replaceable(self.installed, pod)
                if obstacle:
                    raise Problem(f"nothing was changed: the operator must be replaced, and {obstacle}")
        # The operator is turned away until the keeper has acted, so do not begin without a keeper.
        if not await self.installed.is_keeper_leading():
            raise Problem("nothing was changed: no keeper is leading; start it, and run this again")

    async def _start_replacing(self, drain: Draining) -> Replacing:
        """Step 2. Stores the release and the `replacing` key in one write, unless another release has that key."""
        replacing = Replacing(self.namespace)
        data = {self._release_key: drain.since, self._replacing_key: _encoded(replacing)}
        for _ in range(_TRIES_ON_CONFLICT):
            stored = await self.installed.core.read_namespaced_config_map(install.STATUS_MAP, self.installed.system_ns)
            other = Status(stored.data or {}).replacing(self.scope.name)
            if other:
                raise Problem(
                    f"nothing was changed: the release of {other.namespace} is not finished; "
                    f"wait for it, or finish it with `nsgate release {self.scope.name} {other.namespace}`"
                )
            try:
                await self.installed.patch_config_map(install.STATUS_MAP, data, stored.metadata.resource_version)
            except Conflict:
                continue
            return replacing
        raise Problem(f"nothing was changed: ConfigMap {install.STATUS_MAP} keeps changing; run this again")

    async def _replace_pods(self, replacing: Replacing) -> None:
        """Runs steps 3 to 5. If an interrupted run has already stored the Pods' uids, runs only step 5."""
        try:
            uids = replacing.pods
            if uids is None:
                self.say("Pausing the operator: nsgate's proxy refuses its requests until its Pods are replaced.")
                await self._finish_drain()
                uids = sorted(pod.metadata.uid for pod in await self._operator_pods())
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
        drain = stored.draining(self.scope.name).get(self.namespace)
        if drain and not stored.is_released(self.scope.name, self.namespace, drain.since):
            # The namespace has joined and left again since the run that was interrupted.
            await self.installed.patch_status({self._release_key: drain.since})
        await self._wait_until_out(drain)

    async def _wait_until_out(self, drain: Draining | None) -> None:
        """Returns once an operator that starts now cannot see the namespace, or the namespace has joined again."""
        discovery = Discovery(self.installed.api)

        async def drain_is_over() -> bool:
            return drain is None or await self._reread(drain) is None

        async def is_untagged_or_back() -> bool:
            stored = await self.installed.status()
            has_rejoined = self.namespace in stored.held.get(self.scope.name, ())
            return has_rejoined or not await self._has_tags(discovery)

        if not await _comes_true(drain_is_over, self.seconds):
            raise Problem(_KEEPER_IS_SILENT)
        if not await _comes_true(is_untagged_or_back, self.seconds):
            raise Problem(
                f"the drain is over, but objects in {self.namespace} still have the tag {self.scope.tag}, and an "
                f"operator that starts now would see them vanish; `nsgate disable {self.scope.name} {self.namespace} "
                "--wait` waits for the keeper to remove it, and `nsgate status` says what stops the keeper"
            )

    async def _has_tags(self, discovery: Discovery) -> bool:
        """Whether any object in the namespace still has the scope's tag."""
        query = {"labelSelector": str(self.scope.tag)}
        for resource in self.scope.tagged:
            try:
                kind = await discovery.find(resource)
            except NotServed:
                continue
            async for _ in self.installed.api.items(kind.path(self.namespace), query, METADATA_LIST):
                return True
        return False

    async def _operator_pods(self) -> list[V1Pod]:
        pods = []
        for account in self.scope.viewers:
            pods += await running_pods(self.installed, account)
        return pods

    async def _delete_pods(self, uids: list[str]) -> None:
        """Deletes those of the operator's Pods that have these uids, and waits until they are gone."""

        async def remaining() -> list[V1Pod]:
            return [pod for pod in await self._operator_pods() if pod.metadata.uid in uids]

        async def are_gone() -> bool:
            return not await remaining()

        pods = await remaining()
        for pod in pods:
            meta = pod.metadata
            if not meta.deletion_timestamp:
                await self.installed.api.delete(PODS.path(meta.namespace, meta.name), meta.uid)
            self.say(f"Deleted Pod {pod_title(pod)}.")
        grace_periods = [pod.spec.termination_grace_period_seconds or 0 for pod in pods]
        if not await _comes_true(are_gone, self.seconds + max(grace_periods, default=0)):
            names = [pod_title(pod) for pod in await remaining()]
            raise Problem(f"these Pods are still there: {first_few(names)}; look at their nodes and their finalizers")


async def _why_not_replaceable(installed: Installed, pod: V1Pod) -> str | None:
    """Says why a Pod cannot be replaced. Returns None if the user may delete it and a controller will make another."""
    meta = pod.metadata
    if meta.deletion_timestamp:
        return None
    if not any(owner.controller for owner in meta.owner_references or ()):
        return (
            f"no controller would bring Pod {pod_title(pod)} back. Delete it yourself, release with "
            "--operator-stopped, and then create it again"
        )
    try:
        await installed.core.delete_namespaced_pod(meta.name, meta.namespace, dry_run="All")
    except ObjectMissing:
        return None
    except ApiError as error:
        return f"you cannot delete Pod {pod_title(pod)} ({error}). Run this as someone who can"
    return None


def _encoded(replacing: Replacing) -> str:
    return msgspec.json.encode(replacing).decode()


async def _comes_true(condition: Callable[[], Awaitable[bool]], seconds: float) -> bool:
    """Polls until the condition holds. Returns False if it still does not after `seconds`."""
    deadline = time.monotonic() + seconds
    while not await condition():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(_POLL_SECONDS)
    return True
