"""Keeping each member namespace's RoleBindings as its scopes want them."""

import logging
from collections.abc import Iterator, Set
from contextlib import contextmanager

from prometheus_client import Gauge

from nsgate.core.base.errors import Problem
from nsgate.core.base.queue import WorkQueue
from nsgate.core.base.tasks import Supervisor, together
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.errors import Conflict, NotFound, ObjectMissing
from nsgate.core.kube.kinds import ROLE_BINDINGS
from nsgate.core.kube.watch.store import Store, key_of
from nsgate.core.kube.watch.watcher import Target, Watcher
from nsgate.core.model import status
from nsgate.core.model.drain import LEAVING, State
from nsgate.core.model.grants import Binding, is_copy, reader_binding, scope_of, wanted_bindings
from nsgate.core.model.install import GRANT_FINALIZER, GRANTED_IN_LABEL
from nsgate.core.model.scope import Scope
from nsgate.core.model.status import KeeperProblem, Status
from nsgate.core.runtime.members import Members
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.revoke import drop_finalizer, is_still_needed, revoke
from nsgate.keeper.drain import Drains
from nsgate.keeper.events import Events
from nsgate.keeper.failures import Failures
from nsgate.keeper.fights import Fights
from nsgate.keeper.granted import next_record
from nsgate.keeper.status_writer import StatusWriter

log = logging.getLogger("nsgate")
BINDINGS = Gauge("nsgate_grants", "RoleBindings that the keeper has made.")
_LOOK_AGAIN_SECONDS = 30  # a change of the namespace's conditions comes sooner


def _ours(obj: Json) -> Json | None:
    obj["metadata"].pop("managedFields", None)
    return obj if scope_of(obj) or is_copy(obj) else None


class Grants:
    """Watches every RoleBinding, since ours must be found even with their label gone."""

    def __init__(
        self, process: Process, members: Members, writer: StatusWriter, drains: Drains, events: Events
    ) -> None:
        self._process, self._api, self._members = process, process.api, members
        self._writer, self._drains, self._events = writer, drains, events
        self._copies: dict[str, set[str]] = {}  # those that have been announced, by namespace
        self._fights: Fights[tuple[str, str]] = Fights(
            lambda key: events.warn(key[0], "Fight", f"something keeps undoing changes to RoleBinding {key[1]}")
        )
        self._bindings = Store(_ours)
        self._failures: Failures[str] = Failures(writer, "Grant", "keep the grants in")
        self._queue = WorkQueue(self._settle, self._failures.note, workers=1, ceiling=10)
        self._needed: Supervisor[None] = Supervisor(self._keep)
        writer.entries.append(self._entries)
        writer.entries.append(self._granted_entries)
        writer.problems.append(self._problems)

    async def run(self) -> None:
        with self._process.sources.refreshed.connected(self._start_or_stop):
            self._start_or_stop()
            await self._needed.run()

    def _is_configured(self) -> bool:
        return any(wanted_bindings(scope, self._process.system_ns) for scope in self._process.sources.config.scopes)

    def _start_or_stop(self) -> None:
        # An install that has had grants must take them back.
        self._needed.set(None, self._is_configured() or status.GRANTED in self._process.sources.status.data)

    def _entries(self, _: Status) -> dict[str, str | None]:
        return {status.GRANTED: "true"} if self._is_configured() else {}

    def _granted_entries(self, stored: Status) -> dict[str, str | None]:
        """A scope whose members or bindings are not known yet keeps the record that it has."""
        entries: dict[str, str | None] = {}
        for scope in self._process.sources.config.scopes:
            key = status.GRANTED_IN + scope.name
            if not scope.viewers:
                entries[key] = None
                continue
            wanted = wanted_bindings(scope, self._process.system_ns)
            if not self._members.is_decided(scope) or (wanted and not self._bindings.ready.is_set()):
                continue
            recorded = stored.granted_in.get(scope.name, frozenset())
            record = next_record(recorded, self._drains.with_grants(scope.name), wanted, self._bindings.within)
            entries[key] = "\n".join(sorted(record))
        return entries

    def _note_bindings(self) -> None:
        if self._process.sources.config.viewer_namespaces:
            self._writer.touch()

    async def _keep(self, _: None) -> None:
        await self._writer.flush()
        self._bindings = bindings = Store(_ours)
        bindings.updated.connect(lambda namespace, _: self._queue.add(namespace))
        bindings.settled.connect(self._note_bindings)
        bindings.failed.connect(self._writer.touch)
        BINDINGS.set_function(lambda: sum(len(bindings.within(each)) for each in bindings.namespaces()))
        try:
            await together(Watcher(self._api, Target(ROLE_BINDINGS), bindings).run(), self._work())
        finally:
            BINDINGS.set_function(lambda: 0)
            self._bindings = Store(_ours)
            for namespace in list(self._failures.reports):
                self._failures.forget(namespace)
            self._writer.touch()

    async def _work(self) -> None:
        await self._bindings.ready.wait()
        with (
            self._members.reviewed.connected(self._review_all),
            self._members.moved.connected(self._review),
            self._members.namespaces.updated.connected(self._review),
            self._drains.moved.connected(self._review),
        ):
            self._review_all()
            await self._queue.run()

    def _review(self, _: str, namespace: str) -> None:
        self._queue.add(namespace)

    def _review_all(self) -> None:
        self._queue.resize(self._process.workers)
        members = (self._members.of(scope) for scope in self._process.sources.config.by_name)
        for namespace in set(self._bindings.namespaces()).union(*members):
            self._queue.add(namespace)

    async def _settle(self, namespace: str) -> float | None:
        """One binding that fails does not keep the others from their turn."""
        config = self._process.sources.config
        wanted = {
            binding.name: binding
            for scope in config.scopes
            if self._drains.is_entitled(scope.name, namespace)
            for binding in wanted_bindings(scope, self._process.system_ns)
        }
        delay, errors = None, []
        self._announce_copies(namespace)
        for name in self._in_order(wanted.keys(), self._bindings.within(namespace).keys()):
            stored = self._bindings.get(namespace, name)
            try:
                if stored and is_copy(stored):  # it is its maker's, but for our finalizer
                    # Where it stands in for a grant, it outlasts a deletion as that would.
                    found = self._members.get(namespace)
                    needed = name in wanted and found and found.terminating
                    if "deletionTimestamp" in stored["metadata"] and not needed:
                        await drop_finalizer(self._api, stored)
                elif binding := wanted.get(name):
                    await self._ensure(config.by_name[binding.scope], binding, namespace, stored)
                elif stored:
                    delay = await self._retire(config.by_name.get(scope_of(stored) or ""), stored) or delay
            except (Conflict, ObjectMissing):
                delay = 1  # our cache is behind
            except Problem as error:
                errors.append(f"{name}: {error}")
        if errors:
            raise Problem("; ".join(errors))
        self._failures.forget(namespace)
        return delay

    def _in_order(self, wanted: Set[str], stored: Set[str]) -> list[str]:
        """The keeper's own right to read comes first and goes last, so it can look wherever an operator can."""
        readers = {reader_binding(scope) for scope in self._process.sources.config.by_name}
        others = (wanted | stored) - readers
        unwanted = stored - wanted
        return [*sorted(wanted & readers), *sorted(others), *sorted(unwanted & readers)]

    def _announce_copies(self, namespace: str) -> None:
        copies = {name: obj for name, obj in self._bindings.within(namespace).items() if is_copy(obj)}
        for name in copies.keys() - self._copies.pop(namespace, set()):
            origin = copies[name]["metadata"]["labels"][GRANTED_IN_LABEL]
            self._events.warn(
                namespace, "CopiedGrant", f"RoleBinding {name} is a copy from {origin}, and is left alone"
            )
        if copies:
            self._copies[namespace] = set(copies)

    @contextmanager
    def _correcting(self, namespace: str, name: str, *, present: bool) -> Iterator[None]:
        found = self._members.get(namespace)
        self._fights.check((namespace, name), correction := (found and found.uid, present))
        yield
        self._fights.note((namespace, name), correction)

    async def _ensure(self, scope: Scope, binding: Binding, namespace: str, stored: Json | None) -> None:
        found = self._members.get(namespace)
        open_member = namespace in self._members.of(scope.name) and found and not found.terminating
        if stored is None:
            if open_member:
                with self._correcting(namespace, binding.name, present=True):
                    await self._create(scope, binding, namespace)
            return
        deleted = "deletionTimestamp" in stored["metadata"]
        if deleted and open_member:
            # Unless that came from a deletion of the namespace that we have yet to see, it can be made anew.
            live = await self._members.fetch(namespace)
            if live and not live.terminating:
                await drop_finalizer(self._api, stored)
            return
        meta, wanted = stored["metadata"], binding.manifest(namespace)
        subjects, labels = wanted["subjects"], wanted["metadata"]["labels"]
        finalizers = meta.get("finalizers", [])
        if (GRANT_FINALIZER in finalizers) != binding.outlasts and not (deleted and binding.outlasts):
            finalizers = sorted({*finalizers} ^ {GRANT_FINALIZER})
        labelled = labels.items() <= meta.get("labels", {}).items()
        if not labelled or (stored.get("subjects"), meta.get("finalizers", [])) != (subjects, finalizers):
            changes = {"labels": labels, "finalizers": finalizers}
            body = {"metadata": {"resourceVersion": meta["resourceVersion"], **changes}, "subjects": subjects}
            with self._correcting(namespace, binding.name, present=True):
                await self._api.patch(ROLE_BINDINGS.path(namespace, binding.name), body)
            log.info("repaired RoleBinding %s/%s", namespace, binding.name)

    async def _create(self, scope: Scope, binding: Binding, namespace: str) -> None:
        if scope.drains and namespace not in self._process.sources.status.held.get(scope.name, ()):
            await self._writer.flush()  # a keeper that takes over must know to drain it
        try:
            await self._api.call("POST", ROLE_BINDINGS.path(namespace), body=binding.manifest(namespace))
        except NotFound as error:
            if error.details.get("kind") == "clusterroles":
                raise Problem(f"ClusterRole {binding.role} does not exist; create it") from None
            raise
        except Conflict:
            if (other := await self._api.get(ROLE_BINDINGS.path(namespace, binding.name))) and not _ours(other):
                raise Problem("someone else's RoleBinding has this name; rename or delete it") from None
            raise
        log.debug("created RoleBinding %s/%s", namespace, binding.name)

    async def _retire(self, scope: Scope | None, stored: Json) -> float | None:
        (namespace, name), deleted = key_of(stored), "deletionTimestamp" in stored["metadata"]
        state = self._drains.state(scope.name, namespace) if scope else State.OUT
        if state in LEAVING:
            return None  # even one that the config no longer has: its successor cannot be made here any more
        # A removed scope's bindings stay until `nsgate prune`, but must not block a deletion.
        if not (deleted or (scope and self._members.is_decided(scope))):
            return None
        configured = scope and any(each.name == name for each in wanted_bindings(scope, self._process.system_ns))
        if not configured and state is not State.RELEASED and await is_still_needed(self._api, stored):
            return _LOOK_AGAIN_SECONDS
        if self._drains.is_sweeping(namespace):
            return 0.2  # grants go last
        if scope and configured:
            if namespace in self._process.sources.status.granted_in.get(scope.name, ()):
                await self._writer.flush()  # or a proxy would take the 403 for a fault, and fail its lists
            if self._drains.is_entitled(scope.name, namespace):
                return 0.1  # it has joined again meanwhile
        with self._correcting(namespace, name, present=False):
            await revoke(self._api, stored)
        log.debug("deleted RoleBinding %s/%s", namespace, name)
        return None

    def _problems(self) -> Iterator[KeeperProblem]:
        if failure := self._bindings.failure:
            fix = "" if self._is_configured() else "; run `nsgate prune` to remove the grants of old configs"
            yield KeeperProblem("Watch", ROLE_BINDINGS.resource, f"cannot watch RoleBindings: {failure}{fix}")
