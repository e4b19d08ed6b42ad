"""An operator's own admission webhooks: who serves them, and where they are called."""

from collections.abc import Iterable, Iterator
from typing import Any

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.selector import Term
from nsgate.deploy.adopt.identify.accounts import Workload, namespace_of
from nsgate.deploy.adopt.manifest import Manifest
from nsgate.deploy.adopt.read import schemas


def registrations_in(manifests: Iterable[Manifest]) -> list[Manifest]:
    return [manifest for manifest in manifests if manifest.kind in schemas.REGISTRATIONS]


def call_in_members_only(registration: Manifest, selector: Iterable[Term]) -> None:
    for entry in registration.obj.get("webhooks") or ():
        given = entry.get("namespaceSelector") or {}
        expressions = list(given.get("matchExpressions") or ())
        expressions += [term.expression() for term in selector if term.expression() not in expressions]
        entry["namespaceSelector"] = {**given, "matchExpressions": expressions}


def refuse_sharded_servers(manifests: list[Manifest], sharded: list[Workload]) -> None:
    """The API server calls any replica about any namespace, and a replica's cache holds only its own share."""
    for registration in registrations_in(manifests):
        for service in _services_of(registration):
            for workload in sharded:
                if _is_behind(workload, service, manifests):
                    raise Problem(
                        f"--sharded: {workload.account} serves {registration.kind} {registration.name}, and a replica "
                        "would judge objects of namespaces that it cannot see; if the webhook reads nothing from the "
                        "operator's cache, pass --shard-webhooks, and otherwise --no-sharded"
                    )


def _services_of(registration: Manifest) -> Iterator[Json]:
    for entry in registration.obj.get("webhooks") or ():
        if service := _mapping_at(entry, "clientConfig", "service"):
            yield service


def _is_behind(workload: Workload, service: Json, manifests: list[Manifest]) -> bool:
    """Where the Service is not in the input, any workload in its namespace may be behind it."""
    if service.get("namespace") != namespace_of(workload.account):
        return False
    copies = [manifest for manifest in manifests if (manifest.kind, manifest.name) == ("Service", service.get("name"))]
    if not copies:
        return True
    pod_labels = workload.manifest.labels
    if workload.manifest.kind != "Pod":
        pod_labels = _mapping_at(workload.manifest.obj, "spec", "template", "metadata", "labels")
    return any(_mapping_at(copy.whole(), "spec", "selector").items() <= pod_labels.items() for copy in copies)


def _mapping_at(value: Any, *keys: str) -> Json:
    """The mapping under these keys, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}
