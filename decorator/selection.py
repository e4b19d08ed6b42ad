"""Decides whether a parent is to be synced, finalized or left alone, and where its attachments may be.

A parent, in Metacontroller's words, is an object that a decorator selects. The reconciler asks here before each sync.
"""

from collections.abc import Mapping, Set
from dataclasses import dataclass

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.kinds import Kind
from nsgate.core.kube.owners import is_deleting
from nsgate.core.model.config import Config
from nsgate.core.model.decorators import Decorator
from nsgate.core.model.metacontroller import ParentRule
from nsgate.core.model.scope import Scope
from nsgate.core.runtime.served import Served
from nsgate.decorator.cache import ObjectCache
from nsgate.decorator.keys import ObjectKey


@dataclass
class Parent:
    """A parent that needs a sync. `obj` is replaced whenever the sync writes the parent."""

    key: ObjectKey
    kind: Kind
    obj: Json
    is_selected: bool  # if not, the parent is being finalized
    namespaces: Mapping[str, bool]  # the namespaces where attachments may be; True if new ones may be created there
    membership_labels: Set[str]  # the keys of the parent's labels that decide membership, which no hook may change

    @property
    def path(self) -> str:
        metadata = self.obj["metadata"]
        return self.kind.path(metadata.get("namespace", ""), metadata["name"])


class ParentSelector:
    """Judges the parents of one decorator by the live config and the live membership."""

    def __init__(self, served: Served, decorator: Decorator, cache: ObjectCache) -> None:
        self.rules = {rule.pinned: rule for rule in decorator.controller.parents}
        self._served = served
        self._members = served.members
        self._decorator = decorator
        self._cache = cache

    async def parent_to_sync(self, key: ObjectKey, config: Config) -> Parent | None:
        """The parent with this key, or None if it needs no sync now. Raises Unsynced if the cache cannot tell."""
        scope = config.by_name.get(self._decorator.scope)
        kind = await self._cache.kind(key.resource)
        if not scope or not kind or not self._members.is_decided(scope):
            return None
        namespaces = self._attachment_namespaces(key)
        if key.namespace and not namespaces:
            return None
        obj = self._cache.get(key)
        if not obj:
            return None

        rule = self.rules[key.resource]
        if rule.name == "namespaces" and self._watches_disagree(scope, obj):
            return None
        is_selected = self._is_selected(scope, rule, key, obj)
        if not is_selected and self._decorator.finalizer not in obj["metadata"].get("finalizers", ()):
            return None
        return Parent(key, kind, obj, is_selected, namespaces, _membership_labels(rule, config))

    def _attachment_namespaces(self, key: ObjectKey) -> dict[str, bool]:
        """The value of `Parent.namespaces`. It is empty for a namespaced parent whose namespace is not served."""
        scope_name = self._decorator.scope
        served_namespaces = self._served.of(scope_name)
        if key.namespace:
            namespace = self._members.get(key.namespace)
            if not namespace or key.namespace not in served_namespaces:
                return {}
            # A finalize hook may create attachments also in a namespace that has opted out and is draining.
            return {key.namespace: not namespace.terminating}

        members = self._members.of(scope_name)
        namespaces = {}
        for name in served_namespaces:
            namespace = self._members.get(name)
            if namespace:
                namespaces[name] = name in members and not namespace.terminating
        return namespaces

    def _watches_disagree(self, scope: Scope, namespace: Json) -> bool:
        """Whether the labels of a parent Namespace contradict its membership, which comes from another watch.

        A sync hook that is shown a Namespace without its opt-in label may answer "delete everything". So the parent
        waits, and the watch that is behind queues the parent again.
        """
        metadata = namespace["metadata"]
        is_member = metadata["name"] in self._members.of(scope.name)
        return is_member != self._members.judge(scope, metadata["name"], metadata.get("labels") or {})

    def _is_selected(self, scope: Scope, rule: ParentRule, key: ObjectKey, obj: Json) -> bool:
        if key.namespace:
            namespace = self._members.get(key.namespace)
            is_terminating = namespace is not None and namespace.terminating
            if is_terminating or key.namespace not in self._members.of(scope.name):
                return False
        if is_deleting(obj):
            return False
        if rule.name in scope.tagged and scope.tag.has_other_value_in(obj["metadata"].get("labels") or {}):
            return False  # that value assigns the object to another operator
        return rule.matches(obj["metadata"])


def _membership_labels(rule: ParentRule, config: Config) -> set[str]:
    """For a Namespace, the label keys that any scope selects by. For other parents, the keys of their tags."""
    if rule.name != "namespaces":
        return {scope.tag.key for scope in config.tagging.get(rule.name, ())}
    return set(config.selected_keys)
