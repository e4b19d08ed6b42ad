"""Telling a tenant, by an Event on the object, why no operator acts on it.

The keeper sees the objects of tagged kinds and of kinds under `holding` in every namespace. Only custom kinds get the
Event: a ConfigMap or a Pod outside a scope was hardly meant for its operator.
"""

from functools import partial

from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.kube.discovery import Discovery
from nsgate.core.kube.events import Event, Recorder, Throttle
from nsgate.core.kube.selector import Labels
from nsgate.core.model.drain import is_operators
from nsgate.core.model.membership import is_eligible
from nsgate.core.model.opting_in import changes_to_join, what_to_ask_for, with_changes
from nsgate.core.model.scope import Scope
from nsgate.core.runtime.members import Members
from nsgate.core.runtime.process import Process

_THROTTLE = Throttle(
    delay=2,  # for a label that was set together with the object to reach the keeper
    pause=0.1,
    quiet_per_object=3600,  # the API server keeps an Event that long
)


class Unserved:
    """The Events are a courtesy: they are never retried, and are dropped in a flood."""

    def __init__(self, process: Process, members: Members, discovery: Discovery) -> None:
        self._process, self._members, self._discovery = process, members, discovery
        self._recorder = Recorder(process.api, _THROTTLE)

    def note(self, resource: str, obj: Json) -> None:
        """To be called with each object that a watch lists or reports as changed."""
        meta = obj["metadata"]
        if not resources.is_custom(resource) or not self._scopes_that_pass_over(resource, meta):
            return
        identity = {key: meta.get(key) for key in ("namespace", "name", "uid", "labels")}
        self._recorder.submit_lazily(meta["uid"], partial(self._compose, resource, identity))

    async def run(self) -> None:
        await self._recorder.run()

    async def _compose(self, resource: str, meta: Json) -> Event | None:
        namespace = self._members.get(meta["namespace"])
        scopes = self._scopes_that_pass_over(resource, meta)
        if not namespace or not scopes:
            return None
        sentences = [self._sentence(scope, meta["namespace"], namespace.labels) for scope in scopes]
        kind = await self._discovery.find(resource)
        return Event(kind, meta, "NotServed", " ".join(sentences), warning=True)

    def _sentence(self, scope: Scope, name: str, labels: Labels) -> str:
        """A label is named only if the rest of the rule would then admit the namespace."""
        changes = changes_to_join(scope.namespaces.selector, labels)
        relabelled = with_changes(labels, changes)
        if scope.namespaces.holding:
            would_join = is_eligible(scope, name, relabelled, self._process.system_ns)
        else:
            would_join = self._members.judge(scope, name, relabelled)
        return (
            f"Scope {scope.name} does not serve this namespace: {what_to_ask_for(name, changes if would_join else {})}."
        )

    def _scopes_that_pass_over(self, resource: str, meta: Json) -> list[Scope]:
        """The scopes that would serve the object in a member. There are none if any scope serves it, or is about to."""
        name, sources = meta["namespace"], self._process.sources
        namespace = self._members.get(name)
        if not namespace or namespace.terminating or "deletionTimestamp" in meta:
            return []
        scopes = [
            scope
            for scope in sources.config.scopes
            if resource in (*scope.custom_kinds, *scope.namespaces.holding) and is_operators(scope, resource, meta)
        ]
        for scope in scopes:
            if name in self._members.of(scope.name) or name in sources.status.held.get(scope.name, ()):
                return []
            if not self._members.is_decided(scope):
                return []
            if scope.namespaces.holding and is_eligible(scope, name, namespace.labels, self._process.system_ns):
                return []
        return scopes
