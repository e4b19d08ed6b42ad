"""Tells a tenant, by an Event on an object, that no operator acts on it because its namespace is outside the scope.

The keeper's watches see the objects of the kinds that nsgate labels (tags), and of kinds under `holding`, in every
namespace. Only custom kinds get the Event: a ConfigMap or a Pod outside a scope was probably not meant for that scope's
operator.
"""

from functools import partial

from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.kube.events import Event, Recorder, Throttle
from nsgate.core.kube.selector import Labels
from nsgate.core.model.drain import is_operators
from nsgate.core.model.membership import is_eligible
from nsgate.core.model.opting_in import changes_to_join, what_to_ask_for, with_changes
from nsgate.core.model.scope import Scope
from nsgate.keeper.term import Term

_THROTTLE = Throttle(
    delay=2,  # for a namespace label that was set together with the object to reach the keeper
    pause=0.1,
    quiet_per_object=3600,  # the API server keeps an Event that long
)


class Unserved:
    """Queues the Events, which `run` writes in the background. An Event is never retried, and a flood is dropped."""

    def __init__(self, term: Term) -> None:
        self._term = term
        self._recorder = Recorder(term.api, _THROTTLE)

    async def run(self) -> None:
        await self._recorder.run()

    def object_seen(self, resource: str, obj: Json) -> None:
        """Queues an Event for an object that a watch has reported, if no scope serves the object."""
        meta = obj["metadata"]
        if resources.is_custom(resource) and self._scopes_not_serving(resource, meta):
            identity = {key: meta.get(key) for key in ("namespace", "name", "uid", "labels")}
            self._recorder.submit_lazily(meta["uid"], partial(self._compose, resource, identity))

    async def _compose(self, resource: str, meta: Json) -> Event | None:
        """The Event for an object, or None if the object's namespace has joined or gone while the Event waited."""
        namespace = self._term.members.get(meta["namespace"])
        scopes = self._scopes_not_serving(resource, meta)
        if not namespace or not scopes:
            return None
        sentences = [self._explain(scope, meta["namespace"], namespace.labels) for scope in scopes]
        kind = await self._term.discovery.find(resource)
        return Event(kind, meta, "NotServed", " ".join(sentences), warning=True)

    def _explain(self, scope: Scope, name: str, labels: Labels) -> str:
        """The Event's sentence for one scope. It names a label only if that label would make the namespace a member."""
        changes = changes_to_join(scope.namespaces.selector, labels)
        new_labels = with_changes(labels, changes)
        if scope.namespaces.holding:
            would_join = is_eligible(scope, name, new_labels, self._term.process.system_ns)
        else:
            would_join = self._term.members.judge(scope, name, new_labels)
        advice = what_to_ask_for(name, changes if would_join else {})
        return f"Scope {scope.name} does not serve this namespace: {advice}."

    def _scopes_not_serving(self, resource: str, meta: Json) -> list[Scope]:
        """The scopes that would serve the object if its namespace were a member. Empty if one of them may serve it."""
        name = meta["namespace"]
        namespace = self._term.members.get(name)
        if not namespace or namespace.terminating or "deletionTimestamp" in meta:
            return []
        scopes = [
            scope
            for scope in self._term.config.scopes
            if resource in (*scope.custom_kinds, *scope.namespaces.holding) and is_operators(scope, resource, meta)
        ]
        if any(self._may_serve(scope, name, namespace.labels) for scope in scopes):
            return []
        return scopes

    def _may_serve(self, scope: Scope, name: str, labels: Labels) -> bool:
        """Whether the scope serves the namespace, is about to serve it on demand, or does not know its members."""
        members = self._term.members
        if name in members.of(scope.name) or name in self._term.status.held.get(scope.name, ()):
            return True
        if not members.is_decided(scope):
            return True
        return bool(scope.namespaces.holding) and is_eligible(scope, name, labels, self._term.process.system_ns)
