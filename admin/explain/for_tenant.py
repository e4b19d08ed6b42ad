"""`nsgate explain` for a namespace's own admin, who can read neither nsgate's config nor its status.

The answer comes from the summary of the scopes that nsgate publishes to every user, and from what is in the namespace:
its labels, the RoleBindings that nsgate has made there (grants), and the Events that say what it waits for before it
leaves a scope (its drain).
"""

from dataclasses import dataclass
from datetime import UTC, datetime

from nsgate.admin.explain.targets import find_target, in_no_scope
from nsgate.admin.reading.installed import Installed
from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import METADATA, METADATA_LIST
from nsgate.core.kube.discovery import Discovery, NotServed
from nsgate.core.kube.errors import Forbidden
from nsgate.core.kube.kinds import NAMESPACES, ROLE_BINDINGS
from nsgate.core.kube.selector import Labels
from nsgate.core.model import install, published
from nsgate.core.model.grants import scope_of
from nsgate.core.model.opting_in import changes_to_join, near_misses, what_to_ask_for
from nsgate.core.model.published import PublishedScope

_LONG_AGO = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True)
class _Namespace:
    """What a tenant can read of a namespace."""

    name: str
    labels: Labels
    granting_scopes: set[str]  # the scopes that have a grant there
    drain_messages: list[str]  # of the keeper's Events, oldest first


async def explain_to_tenant(installed: Installed, name: str, reference: str | None) -> list[Json]:
    """Returns a row for each scope, as `explain_to_admin` does. Its "served" is None where a tenant cannot tell."""
    scopes = await _read_scopes(installed)
    namespace = await _read_namespace(installed, name)
    selected_label_keys = {term.key for scope in scopes for term in scope.selector}
    discovery = Discovery(installed.api)
    target = None
    if reference:
        known = {resource for scope in scopes for resource in scope.resources}
        target = await find_target(discovery, installed.api, name, reference, known)
        if not target:
            return [in_no_scope(reference)]
        scopes = [scope for scope in scopes if target.resource in scope.resources]

    rows = []
    for scope in scopes:
        meets_holding = await _meets_holding(installed, discovery, scope, name)
        is_served, why = _judge(scope, namespace, meets_holding)
        why += near_misses(scope.selector, namespace.labels, selected_label_keys)
        if target and target.resource in scope.tagged:
            key, _, value = scope.tag.partition("=")
            has_tag = target.labels.get(key) == value
            why.append(f"the object {'has' if has_tag else 'lacks'} the tag {scope.tag}")
            is_served = has_tag and is_served is not False  # if the namespace's answer is None, the tag decides
        rows.append({"scope": scope.name, "served": is_served, "why": why})
    return rows


def _judge(scope: PublishedScope, namespace: _Namespace, meets_holding: bool | None) -> tuple[bool | None, list[str]]:
    """Returns whether the scope serves the namespace, or None if a tenant cannot tell, and the reasons."""
    held_kinds = " or ".join(scope.holding)
    unmet = [f"its labels do not match {term}" for term in scope.selector if not term.matches(namespace.labels)]
    if unmet:
        unmet.append(what_to_ask_for(namespace.name, changes_to_join(scope.selector, namespace.labels)))
    if meets_holding is False:
        unmet.append(f"it holds no {held_kinds}; it joins once it does")

    is_granted = scope.name in namespace.granting_scopes
    if is_granted and unmet:
        return True, [*unmet, f"it keeps its grants while it drains, and {_latest_drain_message(scope, namespace)}"]
    if is_granted:
        return True, ["the namespace has the scope's grants"]
    if unmet:
        return False, unmet

    unknown = []
    if scope.by_name:
        unknown.append("the scope also goes by a list of names, which a cluster admin can check")
    if meets_holding is None:
        unknown.append(f"you may not list {held_kinds}, which it must hold")
    if scope.has_grants:
        return False, ["the namespace has none of the scope's grants", *(unknown or ["ask a cluster admin why"])]
    if unknown:
        return None, unknown
    return True, ["the namespace meets the scope's rule"]


def _latest_drain_message(scope: PublishedScope, namespace: _Namespace) -> str:
    prefix = f"scope {scope.name}: "
    for message in reversed(namespace.drain_messages):
        if message.startswith(prefix):
            return message.removeprefix(prefix)
    return "will soon leave"


async def _read_scopes(installed: Installed) -> list[PublishedScope]:
    try:
        data = await installed.config_map_data(install.PUBLISHED_MAP)
    except Forbidden:
        data = None
    if not data:
        title = f"ConfigMap {installed.system_ns}/{install.PUBLISHED_MAP}"
        raise Problem(f"cannot read nsgate's config or {title}; if nsgate is in another namespace, pass --namespace")
    return published.read_published(data.get(published.KEY, ""))


async def _read_namespace(installed: Installed, name: str) -> _Namespace:
    try:
        stored = await installed.api.get(NAMESPACES.path(name=name), accept=METADATA)
        bindings = [binding async for binding in installed.api.items(ROLE_BINDINGS.path(name))]
        events = await installed.core.list_namespaced_event(name, field_selector="reason=Draining")
    except Forbidden as error:
        raise Problem(
            f"to explain namespace {quote(name)}, you must be its admin or a cluster admin: {error}"
        ) from None
    if not stored:
        raise Problem(f"there is no namespace {quote(name)}")
    oldest_first = sorted(events.items, key=lambda event: event.last_timestamp or _LONG_AGO)
    return _Namespace(
        name=name,
        labels=stored["metadata"].get("labels") or {},
        granting_scopes=set(filter(None, map(scope_of, bindings))),
        drain_messages=[event.message or "" for event in oldest_first],
    )


async def _meets_holding(installed: Installed, discovery: Discovery, scope: PublishedScope, name: str) -> bool | None:
    """Whether the namespace holds an object that the scope's `holding` asks for, or None if listing is forbidden."""
    if not scope.holding:
        return True
    was_forbidden = False
    for resource in scope.holding:
        try:
            kind = await discovery.find(resource)
            page = await installed.api.page(kind.path(name), {"limit": 1}, METADATA_LIST)
        except NotServed:
            continue
        except Forbidden:
            was_forbidden = True
            continue
        if page.items:
            return True
    return None if was_forbidden else False
