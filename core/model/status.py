"""The format of the ConfigMap nsgate-status, in which nsgate's keeper process stores what it has decided.

That is mostly the state of the labels on objects (tags), the RoleBindings (grants) and the namespaces that are leaving
(drains). The other processes and the commands read it through `Status`, and a new keeper starts from it. Every fact has
a key of its own, so the keeper and the commands can each patch theirs and leave the rest.
"""

import hashlib
import json
import logging
from collections.abc import Collection, Mapping
from datetime import datetime
from functools import cached_property
from typing import TypeVar

import msgspec

from nsgate.core.base.logs import printable
from nsgate.core.model.config import Config
from nsgate.core.model.names import Names
from nsgate.core.model.scope import Scope
from nsgate.core.model.status_packing import pack, unpack
from nsgate.core.model.tags import Tag

log = logging.getLogger("nsgate")
T = TypeVar("T")

VERSION = "1"  # the value of the key "version"

PROBLEMS = "problems"  # a list of KeeperProblem
GRANTED = "granted"  # present once the keeper has made any grant, until `nsgate prune`

# These prefixes are followed by a scope's name. A list of namespaces has one name on each line.
HELD = "held."  # the namespaces that are members or draining
DRAINING = "draining."  # a Draining for each namespace that is leaving
GRANTED_IN = "granted."  # the served namespaces in which all the grants have been made
ADMITTED = "admitted."  # the only possible members, while the webhook entry for `optIn: restricted` is missing
BACKFILLED = "backfilled."  # how far the keeper has got with tagging stored objects
RULE = "rule."  # the `namespaces` rule in force, for a scope whose large edits need confirming (a brake)
CHANGE = "change."  # a Change
CONFIRM = "confirm."  # the value of `Change.held`, which `nsgate confirm` writes to let that edit through
REMOVED = "removed."  # for a scope that has left the config, the accounts that read it through the proxy (viewers)
REPLACING = "replacing."  # a Replacing

LIST = "list."  # list.CONFIGMAP has the last valid text of the list of namespaces in that ConfigMap
HOLDING = "holding."  # holding.KIND has the namespaces that hold an object of that kind
TAG = "tag."  # tag.HASH has a tag that has been applied to a resource
FINALIZER = "finalizer."  # finalizer.HASH has a finalizer that nsgate uses on a resource
RELEASE = "release."  # release.SCOPE.NAMESPACE has the `since` of the drain that `nsgate release` ends

OPERATOR_STOPPED = " operator-stopped"  # follows the `since` in a release key's value
UNNAMED = "objects that are too many to name here"  # replaces a drain's `waiting_for` if the ConfigMap lacks room

LEASE_NOTES = "nsgate.dev/problems"  # an annotation on a Lease, for problems that cannot go into the ConfigMap

_LISTS_OF_NAMESPACES = (HELD, DRAINING, BACKFILLED, ADMITTED, GRANTED_IN, HOLDING)
_KEPT_UNTIL_PRUNED = (HELD, DRAINING, REMOVED, GRANTED_IN, REPLACING)
_MAX_NOTES = 20
_MAX_NOTE_LENGTH = 500


class KeeperProblem(msgspec.Struct, order=True):
    """Something that is going wrong in the keeper, such as a `Patch` (the type) of some object (the subject)."""

    type: str
    subject: str
    message: str


class Draining(msgspec.Struct, rename="camel", omit_defaults=True):
    """The drain of one namespace. `since` is when it began, and also tells it from other drains of that namespace."""

    since: str
    waiting_for: list[str]
    holds_objects: bool = False  # the keeper has found objects under `drain.objects`, or cannot rule them out

    def __post_init__(self) -> None:
        if datetime.fromisoformat(self.since).tzinfo is None:
            raise ValueError("since needs a time zone")


class Change(msgspec.Struct):
    """An edit of the config or of a live list that moves a large part of a scope."""

    at: float
    members: int  # before the edit
    joining: int
    leaving: int
    examples: list[str]
    held: str = ""  # while the brake holds the edit, the value that a confirmation must quote

    def __str__(self) -> str:
        return (
            f"{self.leaving} of its {self.members} members leave and {self.joining} namespaces join, "
            f"among them {', '.join(self.examples)}"
        )


class Replacing(msgspec.Struct):
    """Records that `nsgate release` is replacing the Pods of a scope's viewers, which must not see `namespace` vanish.

    `pods` holds the uids of the Pods that saw the namespace. It is None until the namespace is out.
    """

    namespace: str
    pods: list[str] | None = None

    def covers(self, pod_uid: str) -> bool:
        """Whether a caller is one of the Pods to be replaced, which the proxy refuses.

        `pod_uid` is empty for a token that names no Pod.
        """
        return self.pods is None or not pod_uid or pod_uid in self.pods


class Retagging(msgspec.Struct):
    """The resources to which an edit of the config has given a tag, and the served namespaces that still lack it."""

    resources: set[str] = set()
    namespaces: set[str] = set()


class _Backfilled(msgspec.Struct, omit_defaults=True):
    of: list[str]  # what this record is valid for: the tag, and then the tagged resources
    namespaces: dict[str, str]  # as `Status.backfilled` returns them
    retagging: Retagging | None = None


class _AppliedTag(msgspec.Struct):
    resource: str
    key: str
    value: str


class _UsedFinalizer(msgspec.Struct):
    resource: str
    finalizer: str


def _tag_and_resources(scope: Scope) -> list[str]:
    return [str(scope.tag), *sorted(scope.tagged)]


def backfilled_entry(scope: Scope, namespaces: dict[str, str], retagging: Retagging) -> tuple[str, str]:
    """The key and the value that record a scope's backfill, for `Status.backfilled` and `Status.retagging`."""
    record = _Backfilled(_tag_and_resources(scope), namespaces, retagging if retagging.namespaces else None)
    return BACKFILLED + scope.name, msgspec.json.encode(record, order="sorted").decode()


def tag_entry(resource: str, tag: Tag) -> tuple[str, str]:
    """The key and the value that record a tag as applied to a resource."""
    return _hashed_entry(TAG, {"resource": resource, "key": tag.key, "value": tag.value})


def finalizer_entry(resource: str, finalizer: str) -> tuple[str, str]:
    """The key and the value that record a decorator's or a controller's finalizer as in use on a resource."""
    return _hashed_entry(FINALIZER, {"resource": resource, "finalizer": finalizer})


def _hashed_entry(prefix: str, fields: dict[str, str]) -> tuple[str, str]:
    value = json.dumps(fields)
    digest = hashlib.sha256(value.encode()).hexdigest()[:16]
    return prefix + digest, value


def release_key(scope: str, namespace: str) -> str:
    return f"{RELEASE}{scope}.{namespace}"


def tags_of(config: Config) -> set[tuple[str, Tag]]:
    """The tags that a config applies, each with its resource."""
    return {(resource, scope.tag) for scope in config.scopes for resource in scope.tagged}


def finalizers_of(config: Config) -> set[tuple[str, str]]:
    """The finalizers that a config's decorators and controllers may place, each with its resource."""
    found: set[tuple[str, str]] = set()
    for decorator in config.decorators:
        if decorator.finalizer:
            found.update((parent.name, decorator.finalizer) for parent in decorator.controller.parents)
    for controller in config.controllers:
        watched = {resource.name for resource in config.by_name[controller.scope].resources}
        found.update((write.name, controller.finalizer) for write in controller.writes if write.name in watched)
    return found


def problem_lines(problems: Collection[str]) -> list[str]:
    """Cuts problems down to a few short lines, for a place with little room."""
    shown = sorted(problems)[:_MAX_NOTES]
    lines = [printable(problem)[:_MAX_NOTE_LENGTH] for problem in shown]
    if len(problems) > _MAX_NOTES:
        lines.append(f"... and {len(problems) - _MAX_NOTES} more")
    return lines


def lease_notes(problems: Collection[str]) -> dict[str, str | None]:
    """The annotations by which a leader's Lease carries the problems that the leader cannot put into the status."""
    return {LEASE_NOTES: "\n".join(problem_lines(problems)) or None}


class Status:
    """One reading of the ConfigMap's data. A value that is corrupt counts as absent."""

    def __init__(self, data: Mapping[str, str]) -> None:
        self._stored = data
        self.data = unpack(data)

    @property
    def is_written(self) -> bool:
        """False while the ConfigMap is missing or blank. A process must then keep using its last reading."""
        return "version" in self.data

    def stored_after(self, changes: Mapping[str, str | None]) -> dict[str, str]:
        """The data that the ConfigMap should hold once these changes are made. None removes a key."""
        merged = {**self.data, **changes}
        data = {key: value for key, value in merged.items() if value is not None}
        return pack(data, _LISTS_OF_NAMESPACES)

    def patch_to(self, stored: Mapping[str, str]) -> dict[str, str | None]:
        """The merge patch that turns the data of this reading into `stored`."""
        keys = {*stored, *self._stored}
        return {key: stored.get(key) for key in keys if stored.get(key) != self._stored.get(key)}

    def problems(self) -> list[KeeperProblem]:
        """What is going wrong in the keeper. An entry that is stored as plain text has no type or subject."""
        entries = self._decode(PROBLEMS, list[KeeperProblem | str]) or []
        return [KeeperProblem("", "", entry) if isinstance(entry, str) else entry for entry in entries]

    # Membership

    @cached_property
    def admitted(self) -> dict[str, frozenset[str]]:
        """The only possible members of each restricted scope whose guard, a webhook entry, is not registered."""
        return self._namespaces_under(ADMITTED)

    def admits(self, scope: Scope, namespace: str) -> bool:
        """False for a would-be new member, while the webhook entry that enforces `optIn: restricted` is missing."""
        if scope.opt_in != "restricted" or scope.name not in self.admitted:
            return True
        return namespace in self.admitted[scope.name]

    @cached_property
    def holding(self) -> dict[str, frozenset[str]]:
        """For each kind under `holding` that the keeper has listed, the namespaces that hold an object of it."""
        return self._namespaces_under(HOLDING)

    def holders(self, kinds: Collection[str]) -> Names | None:
        """The live list of the namespaces that hold any of these kinds, or None until the keeper has listed all."""
        namespaces: set[str] = set()
        for kind in kinds:
            if kind not in self.holding:
                return None
            namespaces |= self.holding[kind]
        return Names(sorted(namespaces))

    def holding_lists(self, config: Config) -> dict[str, Names]:
        """The live lists of the config's scopes with `holding`, by name, as far as they are known."""
        lists: dict[str, Names] = {}
        for scope in config.scopes:
            rule = scope.namespaces
            if rule.holding and rule.live_list not in lists and (holders := self.holders(rule.holding)):
                lists[rule.live_list] = holders
        return lists

    def change(self, scope: str) -> Change | None:
        """The scope's latest large edit, if that is recent or is being held."""
        return self._decode(CHANGE + scope, Change)

    # Grants and drains

    @cached_property
    def granted_in(self) -> dict[str, frozenset[str]]:
        """For each scope with viewers, the served namespaces in which all of its grants have been made."""
        return self._namespaces_under(GRANTED_IN)

    def was_granted(self, scope: str, namespace: str) -> bool:
        """Whether viewers may have read the namespace. True for every namespace until the scope has a record."""
        return scope not in self.granted_in or namespace in self.granted_in[scope]

    @cached_property
    def held(self) -> dict[str, frozenset[str]]:
        """For each scope that drains, the namespaces that are members or draining."""
        return self._namespaces_under(HELD)

    def draining(self, scope: str) -> dict[str, Draining]:
        """The scope's drains, by namespace."""
        return self._decode(DRAINING + scope, dict[str, Draining]) or {}

    def undrained(self, scope: str) -> frozenset[str]:
        """The members, and every namespace that has not finished leaving, even one that has lost its tags already."""
        return self.held.get(scope, frozenset()).union(self.draining(scope))

    def replacing(self, scope: str) -> Replacing | None:
        return self._decode(REPLACING + scope, Replacing)

    def is_released(self, scope: str, namespace: str, since: str) -> bool:
        """Whether `nsgate release` was run for this very drain. A leftover key cannot end a later drain."""
        return self.data.get(release_key(scope, namespace)) in (since, since + OPERATOR_STOPPED)

    def is_operator_away(self, scope: str, namespace: str) -> bool:
        """Whether a release has made sure that no running operator will see the namespace's objects vanish."""
        if self.data.get(release_key(scope, namespace), "").endswith(OPERATOR_STOPPED):
            return True
        replacing = self.replacing(scope)
        return replacing is not None and replacing.namespace == namespace and replacing.pods is None

    # Tagging

    def backfilled(self, scope: Scope) -> dict[str, str]:
        """For each namespace, the version at which all its objects had the tag, or "" while its tags change."""
        record = self._decode(BACKFILLED + scope.name, _Backfilled)
        if record and record.of == _tag_and_resources(scope):
            return record.namespaces
        return {}

    def retagging(self, scope: Scope) -> Retagging:
        """What still awaits the scope's tag after an edit of the config.

        If the keeper has not seen this config yet, the answer is what the keeper is going to record.
        """
        record = self._decode(BACKFILLED + scope.name, _Backfilled) or _Backfilled([""], {})
        recorded = record.retagging or Retagging()
        if record.of == _tag_and_resources(scope):
            return recorded
        already_tagged: set[str] = set()
        has_same_tag = record.of[:1] == [str(scope.tag)]
        if has_same_tag:
            already_tagged = set(record.of[1:]) - recorded.resources
        return Retagging(set(scope.tagged) - already_tagged, set(self.held.get(scope.name, ())))

    # What `nsgate prune` cleans up

    def tags(self) -> set[tuple[str, Tag]]:
        """Every tag that the keeper has applied and that has not been pruned since, with its resource."""
        entries = [self._decode(key, _AppliedTag) for key in self._keys_under(TAG)]
        return {(entry.resource, Tag(entry.key, entry.value)) for entry in entries if entry}

    def finalizers(self) -> set[tuple[str, str]]:
        """Every finalizer that nsgate has used and that has not been pruned since, with its resource."""
        entries = [self._decode(key, _UsedFinalizer) for key in self._keys_under(FINALIZER)]
        return {(entry.resource, entry.finalizer) for entry in entries if entry}

    def former_viewers(self, scope: str) -> list[str]:
        """The viewers that a scope had when it was removed from the config."""
        return self._decode(REMOVED + scope, list[str]) or []

    def orphans(self, scopes: Collection[str]) -> list[str]:
        """The keys that record the drains, grants and viewers of scopes that are not among `scopes`."""
        return [key for key in self._keys_under(*_KEPT_UNTIL_PRUNED) if key.partition(".")[2] not in scopes]

    # Decoding

    def _keys_under(self, *prefixes: str) -> list[str]:
        return [key for key in self.data if key.startswith(prefixes)]

    def _namespaces_under(self, prefix: str) -> dict[str, frozenset[str]]:
        """The list of namespaces in each key that has the prefix, by the rest of the key."""
        return {key.removeprefix(prefix): frozenset(self.data[key].split()) for key in self._keys_under(prefix)}

    def _decode(self, key: str, shape: type[T]) -> T | None:
        if key not in self.data:
            return None
        try:
            return msgspec.json.decode(self.data[key], type=shape)
        except msgspec.DecodeError as error:
            log.warning("nsgate-status: ignoring %s, which is corrupt: %s", key, error)
            return None
