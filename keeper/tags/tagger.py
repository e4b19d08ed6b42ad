"""Lets the rest of the keeper have nsgate's labels on objects (tags) corrected, and ask whether that is finished."""

from nsgate.core.base.tasks import together
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.watch.store import key_of
from nsgate.core.model.status import KeeperProblem, Status
from nsgate.keeper.members.states import NamespaceStates
from nsgate.keeper.status.writer import Entries
from nsgate.keeper.tags.backfill_record import BackfillRecord
from nsgate.keeper.tags.backfills import Backfills
from nsgate.keeper.tags.patcher import ObjectRef, Patcher
from nsgate.keeper.tags.queues import SweepKey, TagQueues
from nsgate.keeper.term import Term


class Tagger:
    """Turns changes of membership and watch events into sweeps and patches."""

    def __init__(self, term: Term, states: NamespaceStates, stored: Status) -> None:
        self._term = term
        self._record = BackfillRecord(term.config, states, stored)
        self._patcher = Patcher(term, states, self._record)
        self._queues = TagQueues(term, self._patcher)
        self._backfills = Backfills(term, states, self._record, self._queues)
        self._listed_resources: set[str] = set()  # those whose watch has listed them once, or has failed to

    async def run(self) -> None:
        await together(self._queues.run(), self._backfills.run())

    def review(self, scope: str, namespace: str) -> None:
        """Corrects the scope's tag on every object in a namespace whose state has changed."""
        self._queues.sweep_namespace(scope, namespace)
        self._backfills.review(scope, namespace)

    def review_all(self) -> None:
        """Applies a new config. A new tag needs no sweep here, because the kind's watch then lists every object."""
        self._queues.resize(self._term.process.workers)
        self._backfills.review_all()

    def object_listed(self, resource: str, obj: Json) -> None:
        """Sweeps the object's namespace if its tags are wrong. A list can have too many such objects to queue each."""
        if self._patcher.label_changes(resource, obj):
            self._queues.sweep(SweepKey(resource, obj["metadata"]["namespace"]))

    def list_ended(self, resource: str) -> None:
        """Notes that the kind's watch has listed every object, or has failed to."""
        self._listed_resources.add(resource)

    def object_changed(self, resource: str, obj: Json) -> None:
        ref = ObjectRef(resource, *key_of(obj))
        is_wrong = bool(self._patcher.label_changes(resource, obj))
        if self._queues.is_stuck(ref):
            self._queues.retry(ref, delay=1 if is_wrong else 0)
        elif is_wrong:
            self._queues.fix_soon(ref)

    def object_removed(self, resource: str, obj: Json) -> None:
        ref = ObjectRef(resource, *key_of(obj))
        if self._queues.is_stuck(ref):
            self._queues.retry(ref)  # the retry finds that the object is gone, and clears its problem

    def is_changing(self, namespace: str) -> bool:
        """Whether tags in the namespace are being changed, or are about to be. A sweep that fails does not count."""
        for resource in self._term.config.tagging:
            if resource not in self._listed_resources or self._queues.is_sweeping(SweepKey(resource, namespace)):
                return True
        return self._record.awaits_untagging(namespace)

    def status_entries(self, stored: Status) -> Entries:
        return self._record.status_entries(stored)

    def problems(self) -> list[KeeperProblem]:
        return self._queues.problems()
