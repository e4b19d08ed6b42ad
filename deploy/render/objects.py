"""The frame that every rendered object shares."""

import json
from collections.abc import Iterable
from typing import Any

from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.model import install

ADMISSION = "admissionregistration.k8s.io/v1"
# CEL for the resource of an admission request, as plural.group.
REQUESTED = "request.resource.resource + (request.resource.group == '' ? '' : '.' + request.resource.group)"


def manifest(api_version: str, kind: str, name: str, system_ns: str | None = None, /, **body: Any) -> Json:
    meta = {"name": name, **({"namespace": system_ns} if system_ns else {}), "labels": dict(install.LABELS)}
    return {"apiVersion": api_version, "kind": kind, "metadata": meta, **body}


def applied_size(obj: Json) -> int:
    """In kubectl's last-applied annotation, where Go spells these three in six bytes."""
    text = json.dumps(obj, separators=(",", ":"))
    return len(text) + 5 * sum(map(text.count, "<>&"))


def by_group(names: Iterable[str]) -> list[Json]:
    """The `apiGroups` and `resources` of one rule for each group."""
    groups: dict[str, list[str]] = {}
    for plural, group in map(resources.split, sorted(set(names))):
        groups.setdefault(group, []).append(plural)
    return [{"apiGroups": [group], "resources": plurals} for group, plurals in sorted(groups.items())]


def admission_rules(
    names: Iterable[str], operations: Iterable[str], subresources: Iterable[str] = (), scope: str = "Namespaced"
) -> list[Json]:
    suffixes = ["", *(f"/{each}" for each in subresources)]
    return [
        {
            "apiGroups": rule["apiGroups"],
            "apiVersions": ["*"],
            "resources": [plural + suffix for plural in rule["resources"] for suffix in suffixes],
            "operations": list(operations),
            "scope": scope,
        }
        for rule in by_group(names)
    ]
