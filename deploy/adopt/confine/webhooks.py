"""Limits an operator's admission webhooks to the scope's namespaces, and refuses to shard a workload serving them."""

from collections.abc import Iterable
from typing import Any

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.selector import Term
from nsgate.deploy.adopt.identify.accounts import Workload, namespace_of
from nsgate.deploy.adopt.manifest import REGISTRATION_KINDS, Manifest, of_kind


def registrations_in(manifests: Iterable[Manifest]) -> list[Manifest]:
    return [manifest for manifest in manifests if manifest.kind in REGISTRATION_KINDS]


def call_in_members_only(registration: Manifest, selector: Iterable[Term]) -> None:
    """Adds the scope's selector to the namespaceSelector of each webhook in a registration."""
    for webhook in registration.obj.get("webhooks") or ():
        given = webhook.get("namespaceSelector") or {}
        expressions = list(given.get("matchExpressions") or ())
        missing = [term.expression() for term in selector if term.expression() not in expressions]
        webhook["namespaceSelector"] = {**given, "matchExpressions": expressions + missing}


def refuse_sharded_servers(manifests: list[Manifest], sharded: list[Workload]) -> None:
    """Refuses to shard a workload that serves a webhook.

    The API server calls any of its Pods about any namespace, and each Pod's cache holds only that Pod's share.
    """
    for registration in registrations_in(manifests):
        for service in _services_called_by(registration):
            for workload in sharded:
                if _is_behind(workload, service, manifests):
                    raise Problem(
                        f"--sharded: {workload.account} serves {registration.kind} {registration.name}, and a replica "
                        "would judge objects of namespaces that it cannot see; if the webhook reads nothing from the "
                        "operator's cache, pass --shard-webhooks, and otherwise --no-sharded"
                    )


def _services_called_by(registration: Manifest) -> list[Json]:
    webhooks = registration.obj.get("webhooks") or ()
    references = [_mapping_at(webhook, "clientConfig", "service") for webhook in webhooks]
    return [reference for reference in references if reference]


def _is_behind(workload: Workload, service: Json, manifests: list[Manifest]) -> bool:
    """Whether a Service may select the workload. A Service that the input lacks may select any in its namespace."""
    if service.get("namespace") != namespace_of(workload.account):
        return False
    copies = [manifest for manifest in of_kind("Service", manifests) if manifest.name == service.get("name")]
    if not copies:
        return True
    pod_labels = workload.manifest.labels
    if workload.manifest.kind != "Pod":
        pod_labels = _mapping_at(workload.manifest.obj, "spec", "template", "metadata", "labels")
    for copy in copies:
        selector = _mapping_at(copy.load_fully(), "spec", "selector")
        if selector.items() <= pod_labels.items():
            return True
    return False


def _mapping_at(value: Any, *keys: str) -> Json:
    """Returns the mapping under these keys, or an empty mapping. No schema has checked these fields."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}
