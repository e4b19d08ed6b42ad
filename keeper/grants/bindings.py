"""Creates, repairs and deletes nsgate's RoleBindings (grants) in one namespace.

Two facts of Kubernetes shape this code. Deleting a namespace deletes its RoleBindings before an operator has run its
finalizers, and no RoleBinding can be created there afterwards. So a grant carries a finalizer, which keeps the grant in
effect until the operator is done. Also, tools that clone a namespace copy the grants with their finalizer. Such a copy
belongs to whoever made it, and the keeper only removes that finalizer when the copy is deleted.
"""

import logging
from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.errors import Conflict, NotFound, ObjectMissing
from nsgate.core.kube.kinds import ROLE_BINDINGS
from nsgate.core.kube.watch.store import Store, key_of
from nsgate.core.model.drain import LEAVING, State
from nsgate.core.model.grants import Binding, is_copy, reader_binding, scope_of, wanted_bindings
from nsgate.core.model.install import GRANT_FINALIZER, GRANTED_IN_LABEL
from nsgate.core.model.scope import Scope
from nsgate.core.runtime.revoke import drop_finalizer, is_still_needed, revoke
from nsgate.keeper.fights import Fights
from nsgate.keeper.members.states import NamespaceStates
from nsgate.keeper.tags.tagger import Tagger
from nsgate.keeper.term import Term

log = logging.getLogger("nsgate")

# The seconds after which a namespace is reconciled again, by the reason for the wait.
_STALE_CACHE_SECONDS = 1
_UNTAGGING_SECONDS = 0.2
_REJOINED_SECONDS = 0.1
_OTHERS_FINALIZERS_SECONDS = 30  # a change of the namespace's conditions usually queues the namespace sooner


def is_grant_or_copy(role_binding: Json) -> bool:
    return bool(scope_of(role_binding)) or is_copy(role_binding)


class BindingWriter:
    """Makes a namespace's RoleBindings match what the config and the namespace's states call for."""

    def __init__(self, term: Term, states: NamespaceStates, tagger: Tagger) -> None:
        self._term = term
        self._states = states
        self._tagger = tagger
        self._announced_copies: dict[str, set[str]] = {}  # the bindings' names, by namespace
        self._fights: Fights[tuple[str, str]] = Fights(self._announce_fight)

    async def reconcile(self, namespace: str, cache: Store[Json]) -> float | None:
        """Corrects every binding. Returns None when done, or the seconds after which to try again.

        If one binding fails, the others are still corrected. All errors are raised together at the end.
        """
        config = self._term.config
        wanted = self._wanted_in(namespace)
        self._announce_copies(namespace, cache.within(namespace))
        delay: float | None = None
        errors = []
        for name in self._in_order(wanted.keys(), cache.within(namespace).keys()):
            stored = cache.get(namespace, name)
            try:
                if stored and is_copy(stored):
                    await self._unblock_deleted_copy(stored, is_wanted=name in wanted)
                elif name in wanted:
                    binding = wanted[name]
                    await self._ensure(config.by_name[binding.scope], binding, namespace, stored)
                elif stored:
                    scope = config.by_name.get(scope_of(stored) or "")
                    delay = await self._delete_unwanted(scope, stored) or delay
            except (Conflict, ObjectMissing):
                delay = _STALE_CACHE_SECONDS
            except Problem as error:
                errors.append(f"{name}: {error}")
        if errors:
            raise Problem("; ".join(errors))
        return delay

    def _wanted_in(self, namespace: str) -> dict[str, Binding]:
        """The bindings that the namespace should have, by name."""
        wanted = {}
        for scope in self._term.config.scopes:
            if self._states.wants_grants(scope.name, namespace):
                for binding in wanted_bindings(scope, self._term.process.system_ns):
                    wanted[binding.name] = binding
        return wanted

    def _in_order(self, wanted: Set[str], stored: Set[str]) -> list[str]:
        """The names of all bindings, in the order in which to correct them.

        The keeper's own read binding is created first and deleted last, so the keeper can read wherever operators can.
        """
        readers = {reader_binding(scope) for scope in self._term.config.by_name}
        others = (wanted | stored) - readers
        unwanted = stored - wanted
        return [*sorted(wanted & readers), *sorted(others), *sorted(unwanted & readers)]

    async def _ensure(self, scope: Scope, binding: Binding, namespace: str, stored: Json | None) -> None:
        """Creates or repairs a wanted binding. It is created only in a member that is not being deleted."""
        is_member = namespace in self._term.members.of(scope.name)
        cached_namespace = self._term.members.get(namespace)
        can_create = is_member and cached_namespace is not None and not cached_namespace.terminating
        if stored is None:
            if can_create:
                with self._counting_fights(namespace, binding.name, present=True):
                    await self._create(scope, binding, namespace)
        elif _is_being_deleted(stored) and can_create:
            # Let the deletion finish, and recreate the binding later. The cache may not yet show that the namespace is
            # terminating, where no binding can be recreated, so ask the API server first.
            live_namespace = await self._term.members.fetch(namespace)
            if live_namespace and not live_namespace.terminating:
                await drop_finalizer(self._term.api, stored)
        else:
            await self._repair(binding, namespace, stored)

    async def _create(self, scope: Scope, binding: Binding, namespace: str) -> None:
        api = self._term.api
        if scope.drains and namespace not in self._term.status.held.get(scope.name, ()):
            await self._term.writer.flush()  # a keeper that takes over must know that this namespace needs a drain
        try:
            await api.call("POST", ROLE_BINDINGS.path(namespace), body=binding.manifest(namespace))
        except NotFound as error:
            if error.details.get("kind") == "clusterroles":
                raise Problem(f"ClusterRole {binding.role} does not exist; create it") from None
            raise
        except Conflict:
            existing = await api.get(ROLE_BINDINGS.path(namespace, binding.name))
            if existing and not is_grant_or_copy(existing):
                raise Problem("someone else's RoleBinding has this name; rename or delete it") from None
            raise
        log.debug("created RoleBinding %s/%s", namespace, binding.name)

    async def _repair(self, binding: Binding, namespace: str, stored: Json) -> None:
        """Puts back the labels, the subjects and the finalizer. A RoleBinding's role cannot have been changed."""
        meta = stored["metadata"]
        manifest = binding.manifest(namespace)
        labels = manifest["metadata"]["labels"]
        subjects = manifest["subjects"]
        finalizers = _wanted_finalizers(binding, stored)
        has_labels = labels.items() <= meta.get("labels", {}).items()
        if has_labels and stored.get("subjects") == subjects and meta.get("finalizers", []) == finalizers:
            return
        patch = {
            "metadata": {"resourceVersion": meta["resourceVersion"], "labels": labels, "finalizers": finalizers},
            "subjects": subjects,
        }
        with self._counting_fights(namespace, binding.name, present=True):
            await self._term.api.patch(ROLE_BINDINGS.path(namespace, binding.name), patch)
        log.info("repaired RoleBinding %s/%s", namespace, binding.name)

    async def _delete_unwanted(self, scope: Scope | None, stored: Json) -> float | None:
        """Deletes a grant that the namespace should not have, or returns the seconds after which to try again.

        `scope` is None if the config no longer has the grant's scope.
        """
        namespace, name = key_of(stored)
        state = self._states.state(scope.name, namespace) if scope else State.OUT
        if state in LEAVING:
            return None  # even a grant that the config has dropped stays, as no replacement can be created here
        # The grants of a removed scope stay until `nsgate prune`, but they must not block a deletion.
        members_are_known = scope is not None and self._term.members.is_decided(scope)
        if not members_are_known and not _is_being_deleted(stored):
            return None

        configured = wanted_bindings(scope, self._term.process.system_ns) if scope else []
        is_configured = any(binding.name == name for binding in configured)
        if not is_configured and state is not State.RELEASED and await is_still_needed(self._term.api, stored):
            return _OTHERS_FINALIZERS_SECONDS
        if self._tagger.is_changing(namespace):
            return _UNTAGGING_SECONDS  # the tags are removed first, and then the grants
        if scope and is_configured:
            # While the status records the namespace as granted, a proxy takes a 403 for a fault and fails its lists.
            if namespace in self._term.status.granted_in.get(scope.name, ()):
                await self._term.writer.flush()
            if self._states.wants_grants(scope.name, namespace):
                return _REJOINED_SECONDS

        with self._counting_fights(namespace, name, present=False):
            await revoke(self._term.api, stored)
        log.debug("deleted RoleBinding %s/%s", namespace, name)
        return None

    async def _unblock_deleted_copy(self, copy: Json, *, is_wanted: bool) -> None:
        """Removes nsgate's finalizer from a copy that is being deleted.

        A copy with the name of a wanted grant serves as that grant, so it keeps the finalizer in a terminating
        namespace.
        """
        namespace = self._term.members.get(copy["metadata"]["namespace"])
        must_outlast = is_wanted and namespace is not None and namespace.terminating
        if _is_being_deleted(copy) and not must_outlast:
            await drop_finalizer(self._term.api, copy)

    def _announce_copies(self, namespace: str, stored: Mapping[str, Json]) -> None:
        """Warns once about each copied grant in the namespace."""
        copies = {name for name, role_binding in stored.items() if is_copy(role_binding)}
        announced = self._announced_copies.pop(namespace, set())
        for name in copies - announced:
            origin = stored[name]["metadata"]["labels"][GRANTED_IN_LABEL]
            message = f"RoleBinding {name} is a copy from {origin}, and is left alone"
            self._term.events.warn(namespace, "CopiedGrant", message)
        if copies:
            self._announced_copies[namespace] = copies

    @contextmanager
    def _counting_fights(self, namespace: str, name: str, *, present: bool) -> Iterator[None]:
        """Wraps a write that makes a binding present or absent. Raises if the keeper must back off first."""
        cached_namespace = self._term.members.get(namespace)
        uid = cached_namespace.uid if cached_namespace else None
        correction = (uid, present)  # a new namespace of the same name starts a new count
        self._fights.check((namespace, name), correction)
        yield
        self._fights.note((namespace, name), correction)

    def _announce_fight(self, key: tuple[str, str]) -> None:
        namespace, name = key
        self._term.events.warn(namespace, "Fight", f"something keeps undoing changes to RoleBinding {name}")


def _is_being_deleted(role_binding: Json) -> bool:
    return "deletionTimestamp" in role_binding["metadata"]


def _wanted_finalizers(binding: Binding, stored: Json) -> list[str]:
    """The stored finalizers, with nsgate's added or removed. None can be added to an object that is being deleted."""
    finalizers: list[str] = stored["metadata"].get("finalizers", [])
    has_finalizer = GRANT_FINALIZER in finalizers
    if binding.outlasts and not has_finalizer and not _is_being_deleted(stored):
        return sorted({*finalizers, GRANT_FINALIZER})
    if has_finalizer and not binding.outlasts:
        return sorted(set(finalizers) - {GRANT_FINALIZER})
    return finalizers
