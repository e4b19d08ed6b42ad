"""What has gone wrong for one operator Pod for long enough that `nsgate status` should say so.

The views note their failed reads here, and the fence notes its refusals. `Peers` puts the result into this proxy's
report. There are four types of trouble:

    unreadable   a list, or a watch in some namespace, keeps failing
    stranded     a namespace has left with the operator's objects in it, so the watch may not let them vanish
    fenced       the Pod's writes in a namespace keep being refused, because the Pod has seen only a part of it
    unrepeated   a fence has *lifted*, so writes pass again, but the operator has not repeated a refused write
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from nsgate.core.base.errors import first_few
from nsgate.core.model.proxy_reports import Trouble, TroubleType

LASTING_SECONDS = 15  # a failing read or a fence is reported once it has lasted this long
REPEAT_SECONDS = 30  # from the lifting of a fence, for the operator to repeat what was refused
_UNREPEATED_SECONDS = 3600  # an unrepeated write is forgotten after this long, as it may no longer have been needed
_RETRY_SECONDS = 70  # a read that has not failed again for this long counts as given up by the operator
_RELAPSE_SECONDS = 2  # a read that fails again this soon after it worked counts as never having recovered
_MAX_NAMED = 5  # how many troubles about failing reads are reported for one Pod
_MAX_CAUSE_LENGTH = 400


@dataclass
class _Failure:
    """A run of failures of one read."""

    type: TroubleType
    cause: str
    since: float  # when the first failure of the run came
    last: float  # when the read last failed, or when it recovered
    has_recovered: bool = False


@dataclass
class _Refusal:
    """The writes that the fence has refused in one namespace."""

    resources: set[str] = field(default_factory=set)  # the resources of refused writes that are still to be repeated
    lifted_at: float | None = None  # None until the fence has lifted


class Troubles:
    """Collects one Pod's failed reads and refused writes, and reports those that have not ended by themselves."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._failures: dict[tuple[str, str], _Failure] = {}  # by resource and namespace, which is "" for a list
        self._refusals: dict[str, _Refusal] = {}  # by namespace
        self._fenced_since: dict[str, float] = {}  # by namespace

    def read_failed(self, resource: str, namespace: str, cause: str, type: TroubleType = "unreadable") -> None:
        """Notes a failed read. A failure that comes soon after the last one continues the same run of failures."""
        now = self._clock()
        before = self._failures.get((resource, namespace))
        since = now
        if before:
            longest_gap = _RELAPSE_SECONDS if before.has_recovered else _RETRY_SECONDS
            if now < before.last + longest_gap:
                since = before.since
        self._failures[resource, namespace] = _Failure(type, cause[:_MAX_CAUSE_LENGTH], since, now)

    def read_worked(self, resource: str, namespace: str) -> None:
        failure = self._failures.get((resource, namespace))
        if failure and not failure.has_recovered:
            failure.has_recovered = True
            failure.last = self._clock()

    def write_refused(self, resource: str, namespace: str, *, must_be_repeated: bool = True) -> None:
        """Notes a refused write. One that `must_be_repeated` is reported unless that resource is written again."""
        refusal = self._refusals.setdefault(namespace, _Refusal())
        if must_be_repeated:
            refusal.resources.add(resource)
        refusal.lifted_at = None

    def write_passed(self, resource: str, namespace: str) -> None:
        if refusal := self._refusals.get(namespace):
            refusal.resources.discard(resource)

    def moved(self, namespace: str) -> None:
        """Forgets the refusals in a namespace that has joined or left."""
        self._refusals.pop(namespace, None)

    def take_lifted(self, is_lifted: Callable[[str], bool]) -> list[str]:
        """Returns the namespaces whose fence has refused a write and has now lifted. Each lifting is returned once."""
        waiting = (namespace for namespace, refusal in self._refusals.items() if refusal.lifted_at is None)
        lifted = list(filter(is_lifted, waiting))
        for namespace in lifted:
            self._refusals[namespace].lifted_at = self._clock()
        return lifted

    def report(self, viewer: str, fenced: Mapping[str, str]) -> list[Trouble]:
        """Returns the troubles that have lasted. To be called every few seconds, as these calls time the fences.

        `fenced` gives the reason for each namespace that is fenced now.
        """
        self._forget_old()
        now = self._clock()
        self._fenced_since = {namespace: self._fenced_since.get(namespace, now) for namespace in fenced}
        return [*self._failing_reads(viewer), *self._lasting_fences(viewer, fenced), *self._unrepeated(viewer)]

    def _forget_old(self) -> None:
        now = self._clock()
        self._failures = {
            key: failure for key, failure in self._failures.items() if now < failure.last + _RETRY_SECONDS
        }
        for namespace, refusal in list(self._refusals.items()):
            if refusal.lifted_at is None:
                continue
            if not refusal.resources or now > refusal.lifted_at + _UNREPEATED_SECONDS:
                del self._refusals[namespace]

    def _failing_reads(self, viewer: str) -> list[Trouble]:
        """Returns one trouble for each resource and type of lasting failure, with the cause in its first namespace."""
        grouped: dict[tuple[TroubleType, str], dict[str, str]] = {}
        for (resource, namespace), failure in sorted(self._failures.items()):
            if not failure.has_recovered and failure.last >= failure.since + LASTING_SECONDS:
                grouped.setdefault((failure.type, resource), {})[namespace] = failure.cause
        troubles = []
        for (type, resource), causes in grouped.items():
            where = "" if "" in causes else f" in {first_few(causes)}"
            first_cause = next(iter(causes.values()))
            troubles.append(Trouble(viewer, type, f"{resource}{where}: {first_cause}"))
        return troubles[:_MAX_NAMED]

    def _lasting_fences(self, viewer: str, fenced: Mapping[str, str]) -> list[Trouble]:
        """Returns at most one trouble, for all the namespaces that have long been fenced."""
        before = self._clock() - LASTING_SECONDS
        lasting = [namespace for namespace, since in self._fenced_since.items() if since <= before]
        if not lasting:
            return []
        # The reason is worded for the operator, and the status speaks about the operator.
        reason = fenced[min(lasting)].replace("your ", "its ", 1)
        return [Trouble(viewer, "fenced", f"{first_few(lasting)}: {reason[:_MAX_CAUSE_LENGTH]}")]

    def _unrepeated(self, viewer: str) -> list[Trouble]:
        """Returns at most one trouble, for all the refused writes that the operator has had time to repeat."""
        before = self._clock() - REPEAT_SECONDS
        overdue = {}
        for namespace, refusal in self._refusals.items():
            if refusal.lifted_at is not None and refusal.lifted_at <= before:
                overdue[namespace] = refusal.resources
        if not overdue:
            return []
        resources = set().union(*overdue.values())
        return [Trouble(viewer, "unrepeated", f"{first_few(resources)} in {first_few(overdue)}")]
