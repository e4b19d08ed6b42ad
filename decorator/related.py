"""Finds a parent's related objects.

In Metacontroller's protocol, a customize hook answers with rules that name further objects, such as a ConfigMap to be
copied. The sync hook is sent those related objects, and is called again when they change.
"""

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json
from nsgate.core.model.metacontroller import Hook
from nsgate.decorator.attachments import selector_matches
from nsgate.decorator.keys import ObjectKey
from nsgate.decorator.protocol import CustomizeReply, RelatedRule, group_by_type
from nsgate.decorator.state import Sync


async def find_related(sync: Sync, hook: Hook) -> Json:
    """Calls the customize hook, if there is one. Returns the `related` field of the request to `hook`."""
    manifest = sync.decorator.controller
    customize = manifest.spec.hooks.customize
    if not customize:
        return {}
    request = {"controller": manifest.raw, "parent": sync.parent.obj}
    reply = await sync.hooks.call("customize", customize, request, CustomizeReply)

    type_names = []
    objects = []
    for rule in reply.related_resources or ():
        namespaces = _namespaces_to_search(sync, rule, customize)
        _record_dependencies(sync, rule, namespaces)
        kind = await sync.cache.kind(rule.name)
        if not kind:
            continue
        if kind.api_version != rule.api_version:
            raise Problem(f"the customize hook must ask for {rule.name} as {kind.api_version}")
        type_names.append(f"{kind.kind}.{kind.api_version}")
        for namespace in namespaces:
            objects += _matching_objects(sync, rule, namespace)
    return group_by_type(type_names, objects, sync.parent.obj, hook)


def _namespaces_to_search(sync: Sync, rule: RelatedRule, customize: Hook) -> list[str]:
    """The namespaces that a rule covers. Raises a Problem if the decorator's `related` does not allow the rule."""
    allowed_namespaces = sync.cache.related_namespaces(rule.name)
    only_namespace = rule.namespace or _implied_namespace(rule, customize, sync.parent.obj)
    is_resource_allowed = any(resource == rule.name for resource, _ in sync.decorator.related_resources)
    if not is_resource_allowed or (only_namespace and only_namespace not in allowed_namespaces):
        entry = f"{rule.namespace}/{rule.name}" if rule.namespace else rule.name
        raise Problem(f"the customize hook asks for {quote(entry)}; add that to the decorator's related")

    candidates = [only_namespace] if only_namespace else sorted(allowed_namespaces)
    selected = []
    for name in candidates:
        namespace = sync.served.members.get(name)
        if namespace and selector_matches(rule.namespace_selector, namespace.labels):
            selected.append(name)
    return selected


def _implied_namespace(rule: RelatedRule, customize: Hook, parent: Json) -> str | None:
    """The namespace for a rule that names none, which is usually the parent's. None means all allowed namespaces."""
    if rule.namespace_selector is not None or rule.name == "namespaces":
        return None
    if customize.version == "v2" and not rule.names:  # from v2 on, a rule that selects by label means all namespaces
        return None
    return parent["metadata"].get("namespace") or None


def _record_dependencies(sync: Sync, rule: RelatedRule, namespaces: list[str]) -> None:
    if rule.namespace_selector is not None:  # a change of a namespace's labels may change what the rule covers
        allowed_namespaces = sync.cache.related_namespaces(rule.name)
        sync.depend_on(ObjectKey("namespaces", namespace, "") for namespace in allowed_namespaces)
    names = rule.names or [""]  # "" stands for any name
    for namespace in namespaces:
        sync.depend_on(ObjectKey(rule.name, namespace, name) for name in names)


def _matching_objects(sync: Sync, rule: RelatedRule, namespace: str) -> list[Json]:
    objects = []
    for name, entry in sync.cache.entries(rule.name, namespace).items():
        if rule.names and name not in rule.names:
            continue
        obj = entry.decode()
        if selector_matches(rule.label_selector, obj["metadata"].get("labels") or {}):
            objects.append(obj)
    return objects
