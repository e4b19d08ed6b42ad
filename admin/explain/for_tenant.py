"""`nsgate explain` for a namespace's own admin, who can read neither the config nor the status.

The answer rests on the published scopes, and on what is in the namespace: its labels, its grants and its Events.
"""

from dataclasses import dataclass

from nsgate.admin.explain.targets import find_target, in_no_scope
from nsgate.admin.reading.installed import Installed
from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import METADATA, METADATA_LIST
from nsgate.core.kube.discovery import Discovery, NotServed
from nsgate.core.kube.errors import Forbidden
from nsgate.core.kube.kinds import NAMESPACES, ROLE_BINDINGS, built_in
from nsgate.core.kube.selector import Labels
from nsgate.core.model import install, published
from nsgate.core.model.grants import scope_of
from nsgate.core.model.opting_in import changes_to_join, what_to_ask_for
from nsgate.core.model.published import PublishedScope

_EVENTS = built_in("v1", "Event")


@dataclass(frozen=True)
class _Namespace:
    """What a tenant can read of a namespace."""

    name: str
    labels: Labels
    granted: set[str]  # the scopes that have a grant there
    drain_messages: list[str]  # of the keeper's Events, oldest first


async def explain_to_tenant(installed: Installed, name: str, target: str | None) -> list[Json]:
    scopes, namespace = await _read_scopes(installed), await _read_namespace(installed, name)
    discovery = Discovery(installed.api)
    resource, meta = "", None
    if target:
        known = {resource for scope in scopes for resource in scope.resources}
        found = await find_target(discovery, installed.api, name, target, known)
        if not found:
            return [in_no_scope(target)]
        resource, meta = found
        scopes = [scope for scope in scopes if resource in scope.resources]
    rows = []
    for scope in scopes:
        holds = await _holds_any(installed, discovery, scope, name)
        served, why = _judge(scope, namespace, holds)
        if meta and resource in scope.tagged:
            key, _, value = scope.tag.partition("=")
            has_tag = (meta.get("labels") or {}).get(key) == value
            why.append(f"the object {'has' if has_tag else 'lacks'} the tag {scope.tag}")
            served = has_tag and served is not False
        rows.append({"scope": scope.name, "served": served, "why": why})
    return rows


def _judge(scope: PublishedScope, namespace: _Namespace, holds: bool | None) -> tuple[bool | None, list[str]]:
    """Whether the scope serves the namespace, or None if a tenant cannot tell, and the reasons."""
    lacking = [f"its labels do not match {term}" for term in scope.selector if not term.matches(namespace.labels)]
    if lacking:
        lacking.append(what_to_ask_for(namespace.name, changes_to_join(scope.selector, namespace.labels)))
    if holds is False:
        lacking.append(f"it holds no {' or '.join(scope.holding)}; it joins once it does")
    if scope.name in namespace.granted:
        if not lacking:
            return True, ["the namespace has the scope's grants"]
        prefix = f"scope {scope.name}: "
        waits = [message.removeprefix(prefix) for message in namespace.drain_messages if message.startswith(prefix)]
        return True, [*lacking, f"it keeps its grants while it drains, and {waits[-1] if waits else 'will soon leave'}"]
    if lacking:
        return False, lacking
    unknown = []
    if scope.by_name:
        unknown.append("the scope also goes by a list of names, which a cluster admin can check")
    if holds is None:
        unknown.append(f"you may not list {' or '.join(scope.holding)}, which it must hold")
    if scope.has_grants:
        return False, ["the namespace has none of the scope's grants", *(unknown or ["ask a cluster admin why"])]
    return (None, unknown) if unknown else (True, ["the namespace meets the scope's rule"])


async def _read_scopes(installed: Installed) -> list[PublishedScope]:
    title = f"ConfigMap {installed.system_ns}/{install.PUBLISHED_MAP}"
    try:
        data = await installed.data(install.PUBLISHED_MAP)
    except Forbidden:
        data = None
    if not data:
        raise Problem(f"cannot read nsgate's config or {title}; if nsgate is in another namespace, pass --namespace")
    return published.read_published(data.get(published.KEY, ""))


async def _read_namespace(installed: Installed, name: str) -> _Namespace:
    api = installed.api
    try:
        found = await api.get(NAMESPACES.path(name=name), accept=METADATA)
        bindings = [binding async for binding in api.items(ROLE_BINDINGS.path(name))]
        events = [event async for event in api.items(_EVENTS.path(name), {"fieldSelector": "reason=Draining"})]
    except Forbidden as error:
        raise Problem(
            f"to explain namespace {quote(name)}, you must be its admin or a cluster admin: {error}"
        ) from None
    if not found:
        raise Problem(f"there is no namespace {quote(name)}")
    events.sort(key=lambda event: event.get("lastTimestamp") or "")
    return _Namespace(
        name=name,
        labels=found["metadata"].get("labels") or {},
        granted={scope for binding in bindings if (scope := scope_of(binding))},
        drain_messages=[event.get("message", "") for event in events],
    )


async def _holds_any(installed: Installed, discovery: Discovery, scope: PublishedScope, name: str) -> bool | None:
    """Whether the namespace meets the scope's `holding`, or None if the caller may not look."""
    holds: bool | None = not scope.holding
    for resource in scope.holding:
        try:
            kind = await discovery.find(resource)
            if (await installed.api.page(kind.path(name), {"limit": 1}, METADATA_LIST)).items:
                return True
        except NotServed:
            continue
        except Forbidden:
            holds = None
    return holds
