"""Queues each namespace in which nsgate's RoleBindings (grants) may be wrong. `bindings` then corrects them.

A watch covers every RoleBinding in the cluster, because a grant must be found even after its label has been removed.
The keeper has the right to that watch only in an install with grants, so the watch runs only there.
"""

from prometheus_client import Gauge

from nsgate.core.base.queue import WorkQueue
from nsgate.core.base.tasks import Supervisor, together
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.kinds import ROLE_BINDINGS
from nsgate.core.kube.watch.store import Store
from nsgate.core.kube.watch.watcher import Target, Watcher
from nsgate.core.model import status
from nsgate.core.model.grants import wanted_bindings
from nsgate.core.model.status import KeeperProblem, Status
from nsgate.keeper.grants.bindings import BindingWriter, is_grant_or_copy
from nsgate.keeper.grants.record import next_record
from nsgate.keeper.members.states import NamespaceStates
from nsgate.keeper.status.failures import Failures
from nsgate.keeper.status.writer import Entries
from nsgate.keeper.tags.tagger import Tagger
from nsgate.keeper.term import Term

BINDINGS = Gauge("nsgate_grants", "RoleBindings that the keeper has made.")


class Grants:
    """Owns the cache of nsgate's RoleBindings, and the queue of namespaces whose grants may be wrong."""

    def __init__(self, term: Term, states: NamespaceStates, tagger: Tagger) -> None:
        self._term = term
        self._states = states
        self._binding_writer = BindingWriter(term, states, tagger)
        self._cache = Store(_cache_entry)  # is empty and not ready whenever the watch is not running
        self._failures: Failures[str] = Failures(term.writer, "Grant", "keep the grants in")
        self._queue = WorkQueue(self._reconcile, self._failures.note, workers=1, ceiling=10)
        self._supervisor: Supervisor[None] = Supervisor(self._keep_grants)

    async def run(self) -> None:
        await self._supervisor.run()

    def configure(self) -> None:
        """Runs the watch and the queue if the config has grants, or if an earlier config had some to revoke."""
        had_grants = status.GRANTED in self._term.status.data
        self._supervisor.set(None, self._config_has_grants() or had_grants)

    def review(self, namespace: str) -> None:
        """Queues a namespace. Before the bindings are listed there is no need, as every namespace is queued then."""
        if self._cache.ready.is_set():
            self._queue.add(namespace)

    def review_all(self) -> None:
        """Queues every namespace that has a grant or is a member of any scope."""
        self._queue.resize(self._term.process.workers)
        namespaces = set(self._cache.namespaces())
        for scope in self._term.config.by_name:
            namespaces.update(self._term.members.of(scope))
        for namespace in namespaces:
            self.review(namespace)

    def status_entries(self, stored: Status) -> Entries:
        """Records that the install has grants, and for each scope with viewers which namespaces have had theirs."""
        entries: Entries = {}
        if self._config_has_grants():
            entries[status.GRANTED] = "true"
        for scope in self._term.config.scopes:
            key = status.GRANTED_IN + scope.name
            if not scope.viewers:
                entries[key] = None
                continue
            wanted = wanted_bindings(scope, self._term.process.system_ns)
            if not self._term.members.is_decided(scope) or (wanted and not self._cache.ready.is_set()):
                continue  # while the members or the bindings are unknown, the stored record is left as it is
            recorded = stored.granted_in.get(scope.name, frozenset())
            record = next_record(recorded, self._states.keeping_grants(scope.name), wanted, self._cache.within)
            entries[key] = "\n".join(sorted(record))
        return entries

    def problems(self) -> list[KeeperProblem]:
        problems = self._failures.problems()
        if self._cache.failure:
            message = f"cannot watch RoleBindings: {self._cache.failure}"
            if not self._config_has_grants():
                message += "; run `nsgate prune` to remove the grants of old configs"
            problems.append(KeeperProblem("Watch", ROLE_BINDINGS.resource, message))
        return problems

    def _config_has_grants(self) -> bool:
        return any(wanted_bindings(scope, self._term.process.system_ns) for scope in self._term.config.scopes)

    async def _keep_grants(self, _: None) -> None:
        """Runs the watch and the queue until cancelled."""
        await self._term.writer.flush()  # the status must say that there are grants before any is made
        cache = Store(_cache_entry)
        cache.updated.connect(lambda namespace, _name: self._queue.add(namespace))
        cache.settled.connect(self._on_bindings_changed)
        cache.failed.connect(self._term.writer.touch)
        self._cache = cache
        BINDINGS.set_function(lambda: sum(len(cache.within(namespace)) for namespace in cache.namespaces()))
        try:
            await together(Watcher(self._term.api, Target(ROLE_BINDINGS), cache).run(), self._run_queue())
        finally:
            BINDINGS.set_function(lambda: 0)
            self._cache = Store(_cache_entry)
            for namespace in list(self._failures):
                self._failures.forget(namespace)
            self._term.writer.touch()

    def _on_bindings_changed(self) -> None:
        """Asks for a status write if any scope has viewers. The status records the grants only of such scopes."""
        if self._term.config.viewer_namespaces:
            self._term.writer.touch()

    async def _run_queue(self) -> None:
        await self._cache.ready.wait()
        self.review_all()
        await self._queue.run()

    async def _reconcile(self, namespace: str) -> float | None:
        delay = await self._binding_writer.reconcile(namespace, self._cache)
        self._failures.forget(namespace)
        return delay


def _cache_entry(role_binding: Json) -> Json | None:
    """The RoleBinding without its managedFields, or None if it is neither a grant nor a copy of one."""
    role_binding["metadata"].pop("managedFields", None)
    return role_binding if is_grant_or_copy(role_binding) else None
