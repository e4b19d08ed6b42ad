"""Turns a change of one object into calls for other objects: for its owner (`owns=`), and for what a `map` returns."""

import logging

from nsgate.controller._context import Key
from nsgate.controller._handlers import Handler
from nsgate.controller._live_context import ClusterAccess, LiveContext
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.applying import controller_of
from nsgate.core.kube.watch.entry import Entry

log = logging.getLogger("nsgate")


class Triggers:
    """The `owns=` entries and the maps that name one resource. That resource's dispatcher calls `note_change`."""

    def __init__(self, access: ClusterAccess, scope_name: str, resource: str) -> None:
        self._access = access
        self._scope_name = scope_name
        self._resource = resource
        self._maps = [handler for handler in access.handlers.maps if resource in handler.resources]
        self._owner_resources = [
            owner_resource
            for owner_resource, handler in access.handlers.reconcile.items()
            if resource in handler.owned_resources
        ]

    @property
    def is_empty(self) -> bool:
        return not self._maps and not self._owner_resources

    def note_change(self, namespace: str, name: str, old_entry: Entry | None, new_entry: Entry | None) -> None:
        """Queues the object's owner and the keys that the maps return, for both its old form and its new form."""
        served = self._access.served
        if namespace not in served.of(self._scope_name):
            return
        old = old_entry.decode() if old_entry else None
        new = new_entry.decode() if new_entry else None
        context = LiveContext(self._access, Key(served.cluster, self._scope_name, self._resource, namespace, name))
        for obj in (old, new):
            if not obj:
                continue
            self._wake_owner(namespace, obj)
            for handler in self._maps:
                if _should_map(handler, obj, old, new):
                    self._wake_mapped(handler, obj, context)

    def _wake_owner(self, namespace: str, obj: Json) -> None:
        owner = controller_of(obj)
        if not owner:
            return
        for resource in self._owner_resources:
            dispatcher = self._access.dispatchers.get((self._scope_name, resource))
            if dispatcher:
                dispatcher.wake(namespace, owner["name"], owner["uid"])

    def _wake_mapped(self, handler: Handler, obj: Json, context: LiveContext) -> None:
        for key in handler.results_for(obj, context):
            if not isinstance(key, Key):
                log.error("%s: a map returns Keys, such as those of ctx.find", handler.source_line)
                continue
            dispatcher = self._access.dispatchers.get((key.scope, key.resource))
            if dispatcher:
                dispatcher.wake(key.namespace, key.name)


def _should_map(handler: Handler, obj: Json, old: Json | None, new: Json | None) -> bool:
    """Whether a map is called for `obj`, which is either the old or the new form of the changed object."""
    if not new or handler.accepts(old, new):
        return True
    # The old form still counts if the object has just stopped matching the predicate, as by losing a label.
    return handler.accepts(None, obj) != handler.accepts(None, new)
