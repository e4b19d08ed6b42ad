"""The format of the nsgate-status ConfigMap. docs/how-it-works.md describes each key.

Every fact has a key of its own, so the keeper and the commands can each patch theirs and leave the rest.
"""

import base64
import hashlib
import json
import logging
from collections.abc import Collection, Mapping
from datetime import datetime
from functools import cached_property
from typing import TypeVar

import msgspec
import zstandard

from nsgate.core.base.logs import printable
from nsgate.core.model.config import Config
from nsgate.core.model.names import Names
from nsgate.core.model.scope import Scope
from nsgate.core.model.tags import Tag

log = logging.getLogger("nsgate")
T = TypeVar("T")

VERSION = "1"
LIST = "list."
TAG = "tag."
HELD = "held."
DRAINING = "draining."
BACKFILLED = "backfilled."
ADMITTED = "admitted."
HOLDING = "holding."
RULE = "rule."
CHANGE = "change."
CONFIRM = "confirm."
REMOVED = "removed."
RELEASE = "release."
FINALIZER = "finalizer."
GRANTED = "granted"
GRANTED_IN = "granted."
REPLACING = "replacing."
PROBLEMS = "problems"
PACKED = "packed"
LEASE_NOTES = "nsgate.dev/problems"
OPERATOR_STOPPED = " operator-stopped"  # follows the `since` in a release key
UNNAMED = "objects that are too many to name here"  # what a drain waits for, once the others have taken the room

_PER_NAMESPACE = (HELD, DRAINING, BACKFILLED, ADMITTED, GRANTED_IN, HOLDING)
_MAX_NOTES = 20
_PACK_BYTES = 512 << 10
_MAX_UNPACKED_BYTES = 64 << 20


class KeeperProblem(msgspec.Struct, order=True):
    """A problem of the keeper's. docs/how-it-works.md lists the types."""

    type: str
    subject: str
    message: str


class Draining(msgspec.Struct, rename="camel", omit_defaults=True):
    since: str
    waiting_for: list[str]
    holds_objects: bool = False  # the keeper has found objects under `drain.objects`, or cannot rule them out

    def __post_init__(self) -> None:
        if datetime.fromisoformat(self.since).tzinfo is None:
            raise ValueError("since needs a time zone")


class Change(msgspec.Struct):
    """An edit of the config or of a list that moves a large part of a scope."""

    at: float
    members: int
    joining: int
    leaving: int
    examples: list[str]
    held: str = ""  # while the brake holds it, what a confirmation must quote

    def __str__(self) -> str:
        return (
            f"{self.leaving} of its {self.members} members leave and {self.joining} namespaces join, "
            f"among them {', '.join(self.examples)}"
        )


class Replacing(msgspec.Struct):
    """`nsgate release` is replacing the Pods of a scope's viewers, which must not see `namespace` vanish.

    `pods` holds the uids of the Pods that saw the namespace. It is None until the namespace is out.
    """

    namespace: str
    pods: list[str] | None = None

    def covers(self, pod_uid: str) -> bool:
        """Whether the proxy turns a caller away. `pod_uid` is empty for a token that names no Pod."""
        return self.pods is None or not pod_uid or pod_uid in self.pods


class _Applied(msgspec.Struct):
    resource: str
    key: str
    value: str


class _Finalized(msgspec.Struct):
    resource: str
    finalizer: str


class Retagging(msgspec.Struct):
    """The config has given resources a tag that their objects in these served namespaces do not have yet."""

    resources: set[str] = set()
    namespaces: set[str] = set()


class _Backfilled(msgspec.Struct, omit_defaults=True):
    of: list[str]  # the tag, and then the tagged resources
    namespaces: dict[str, str]
    retagging: Retagging | None = None


def _backfilled_of(scope: Scope) -> list[str]:
    return [str(scope.tag), *sorted(scope.tagged)]


def backfilled_entry(scope: Scope, namespaces: dict[str, str], retagging: Retagging) -> tuple[str, str]:
    record = _Backfilled(_backfilled_of(scope), namespaces, retagging if retagging.namespaces else None)
    return BACKFILLED + scope.name, msgspec.json.encode(record, order="sorted").decode()


def lease_notes(problems: Collection[str]) -> dict[str, str | None]:
    """A leader's Lease carries the problems that it cannot put into the status."""
    lines = [printable(each)[:500] for each in sorted(problems)[:_MAX_NOTES]]
    more = [f"... and {len(problems) - _MAX_NOTES} more"] if len(problems) > _MAX_NOTES else []
    return {LEASE_NOTES: "\n".join(lines + more) or None}


def release_key(scope: str, namespace: str) -> str:
    return f"{RELEASE}{scope}.{namespace}"


def tags_of(config: Config) -> set[tuple[str, Tag]]:
    return {(resource, scope.tag) for scope in config.scopes for resource in scope.tagged}


def finalizers_of(config: Config) -> set[tuple[str, str]]:
    """Those that nsgate may place, each with its resource."""
    found = {(rule.name, it.finalizer) for it in config.decorators if it.finalizer for rule in it.controller.parents}
    for controller in config.controllers:
        watched = {each.name for each in config.by_name[controller.scope].resources}
        found |= {(each.name, controller.finalizer) for each in controller.writes if each.name in watched}
    return found


def finalizer_entry(resource: str, finalizer: str) -> tuple[str, str]:
    """The key and the value that record a decorator's finalizer as in use on a resource."""
    return _entry(FINALIZER, {"resource": resource, "finalizer": finalizer})


def tag_entry(resource: str, tag: Tag) -> tuple[str, str]:
    """The key and the value that record a tag as applied to a resource."""
    return _entry(TAG, {"resource": resource, "key": tag.key, "value": tag.value})


def _entry(prefix: str, fields: dict[str, str]) -> tuple[str, str]:
    value = json.dumps(fields)
    return prefix + hashlib.sha256(value.encode()).hexdigest()[:16], value


def _unpack(text: str) -> dict[str, str]:
    try:
        data = (
            zstandard.ZstdDecompressor().stream_reader(base64.b64decode(text)).read(_MAX_UNPACKED_BYTES)
            if text
            else b"{}"
        )
        return msgspec.json.decode(data, type=dict[str, str])
    except (ValueError, zstandard.ZstdError, msgspec.DecodeError) as error:
        log.warning("nsgate-status: ignoring %s, which is corrupt: %s", PACKED, error)
        return {}


class Status:
    """A reading of the ConfigMap's data. A value that is corrupt counts as absent."""

    def __init__(self, data: Mapping[str, str]) -> None:
        self._stored = data
        self.data = {**_unpack(data.get(PACKED, "")), **{key: data[key] for key in data if key != PACKED}}

    @property
    def is_written(self) -> bool:
        """False while the ConfigMap is missing or blank, when what a process knew before must stand."""
        return "version" in self.data

    def stored_after(self, changes: Mapping[str, str | None]) -> dict[str, str]:
        """Large lists of namespaces are compressed together, as they name the same ones."""
        data = {key: value for key, value in {**self.data, **changes}.items() if value is not None}
        lists = {key: value for key, value in data.items() if key.startswith(_PER_NAMESPACE)}
        if sum(map(len, lists.values())) <= _PACK_BYTES:
            return data
        settings = zstandard.ZstdCompressionParameters.from_level(9, window_log=24)
        packed = zstandard.ZstdCompressor(compression_params=settings).compress(
            json.dumps(lists, sort_keys=True).encode()
        )
        return {**{key: data[key] for key in data if key not in lists}, PACKED: base64.b64encode(packed).decode()}

    def patch_to(self, stored: Mapping[str, str]) -> dict[str, str | None]:
        return {key: stored.get(key) for key in {*stored, *self._stored} if stored.get(key) != self._stored.get(key)}

    @cached_property
    def admitted(self) -> dict[str, frozenset[str]]:
        """For each restricted scope whose guard is not registered, the only namespaces that may be members."""
        return self._names(ADMITTED)

    def admits(self, scope: Scope, namespace: str) -> bool:
        return scope.opt_in != "restricted" or namespace in self.admitted.get(scope.name, [namespace])

    def change(self, scope: str) -> Change | None:
        return self._decode(CHANGE + scope, Change)

    def former_viewers(self, scope: str) -> list[str]:
        return self._decode(REMOVED + scope, list[str]) or []

    def _names(self, prefix: str) -> dict[str, frozenset[str]]:
        keys = (key for key in self.data if key.startswith(prefix))
        return {key.removeprefix(prefix): frozenset(self.data[key].split()) for key in keys}

    @cached_property
    def held(self) -> dict[str, frozenset[str]]:
        """For each scope that drains, the namespaces that are members or draining."""
        return self._names(HELD)

    @cached_property
    def granted_in(self) -> dict[str, frozenset[str]]:
        """For each scope with viewers, the served namespaces that have had all of its grants."""
        return self._names(GRANTED_IN)

    @cached_property
    def holding(self) -> dict[str, frozenset[str]]:
        """For each kind under `holding` that the keeper has listed, the namespaces that hold an object of it."""
        return self._names(HOLDING)

    def holders(self, kinds: Collection[str]) -> Names | None:
        """The live list for these kinds, or None while the keeper has not listed them all."""
        if not self.holding.keys() >= set(kinds):
            return None
        return Names(sorted(set().union(*(self.holding[kind] for kind in kinds))))

    def holding_lists(self, config: Config) -> dict[str, Names]:
        """The live lists of the config's scopes with `holding`, as far as they are known."""
        rules = {scope.namespaces.live_list: scope.namespaces for scope in config.scopes if scope.namespaces.holding}
        return {name: listed for name, rule in rules.items() if (listed := self.holders(rule.holding))}

    def was_granted(self, scope: str, namespace: str) -> bool:
        """Whether viewers may have read the namespace. Until a keeper has recorded the scope, any may have been."""
        return scope not in self.granted_in or namespace in self.granted_in[scope]

    def replacing(self, scope: str) -> Replacing | None:
        return self._decode(REPLACING + scope, Replacing)

    def is_released(self, scope: str, namespace: str, since: str) -> bool:
        """Whether `nsgate release` was run for this very drain. A key that was left lying cannot end a later one."""
        return self.data.get(release_key(scope, namespace)) in (since, since + OPERATOR_STOPPED)

    def is_operator_away(self, scope: str, namespace: str) -> bool:
        """Whether a release has made sure that no running operator will see the namespace's objects vanish."""
        if self.data.get(release_key(scope, namespace), "").endswith(OPERATOR_STOPPED):
            return True
        replacing = self.replacing(scope)
        return replacing is not None and replacing.namespace == namespace and replacing.pods is None

    def draining(self, scope: str) -> dict[str, Draining]:
        return self._decode(DRAINING + scope, dict[str, Draining]) or {}

    def backfilled(self, scope: Scope) -> dict[str, str]:
        """For each namespace, the version at which all its objects had the tag, or "" while its tags change."""
        found = self._decode(BACKFILLED + scope.name, _Backfilled)
        return found.namespaces if found and found.of == _backfilled_of(scope) else {}

    def retagging(self, scope: Scope) -> Retagging:
        """As the keeper has recorded it, or, if it has not seen this config yet, as it will."""
        found = self._decode(BACKFILLED + scope.name, _Backfilled) or _Backfilled([""], {})
        recorded = found.retagging or Retagging()
        if found.of == _backfilled_of(scope):
            return recorded
        with_tag = set(found.of[1:]) - recorded.resources if found.of[:1] == [str(scope.tag)] else set()
        return Retagging(set(scope.tagged) - with_tag, set(self.held.get(scope.name, ())))

    def undrained(self, scope: str) -> frozenset[str]:
        """The held namespaces, and those whose drain is closing and may yet reopen."""
        return self.held.get(scope, frozenset()).union(self.draining(scope))

    def orphans(self, scopes: Collection[str]) -> list[str]:
        """The keys that record the drains and the viewers of other scopes than these."""
        kept = HELD, DRAINING, REMOVED, GRANTED_IN, REPLACING
        return [key for key in self.data if key.startswith(kept) and key.partition(".")[2] not in scopes]

    def problems(self) -> list[KeeperProblem]:
        """What is going wrong in the keeper. An entry that is stored as plain text has no type or subject."""
        entries = self._decode(PROBLEMS, list[KeeperProblem | str]) or []
        return [KeeperProblem("", "", entry) if isinstance(entry, str) else entry for entry in entries]

    def tags(self) -> set[tuple[str, Tag]]:
        """Every tag that the keeper has applied and that has not been pruned since, with its resource."""
        entries = (self._decode(key, _Applied) for key in self.data if key.startswith(TAG))
        return {(entry.resource, Tag(entry.key, entry.value)) for entry in entries if entry}

    def finalizers(self) -> set[tuple[str, str]]:
        entries = (self._decode(key, _Finalized) for key in self.data if key.startswith(FINALIZER))
        return {(entry.resource, entry.finalizer) for entry in entries if entry}

    def _decode(self, key: str, shape: type[T]) -> T | None:
        if key not in self.data:
            return None
        try:
            return msgspec.json.decode(self.data[key], type=shape)
        except msgspec.DecodeError as error:
            log.warning("nsgate-status: ignoring %s, which is corrupt: %s", key, error)
            return None
