"""Builds the parts that rendered objects share: their metadata, and the rules that name resources by API group."""

import json
from collections.abc import Iterable
from typing import Any

from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.model import install

ADMISSION = "admissionregistration.k8s.io/v1"


def manifest(api_version: str, kind: str, name: str, namespace: str | None = None, /, **body: Any) -> Json:
    """Returns an object with the labels of the install. The keyword arguments are its top-level fields."""
    metadata: Json = {"name": name}
    if namespace:
        metadata["namespace"] = namespace
    metadata["labels"] = dict(install.LABELS)
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def labels_outside_install(name: str) -> dict[str, str]:
    """Returns labels for an object that `prune` and `uninstall` must not take for a part of the install."""
    return dict.fromkeys(install.LABELS, name)


def applied_size(obj: Json) -> int:
    """Returns the bytes that an object takes in kubectl's last-applied annotation."""
    text = json.dumps(obj, separators=(",", ":"))
    escaped = sum(text.count(character) for character in "<>&")  # Go's JSON spells each of these in six bytes
    return len(text) + 5 * escaped


def plurals_by_group(names: Iterable[str]) -> dict[str, list[str]]:
    """Groups resources by API group. Each group needs its own rule, as a rule pairs all its groups and resources."""
    groups: dict[str, list[str]] = {}
    for name in sorted(set(names)):
        plural, group = resources.split(name)
        groups.setdefault(group, []).append(plural)
    return dict(sorted(groups.items()))


def admission_rules(
    names: Iterable[str], operations: Iterable[str], subresources: Iterable[str] = (), scope: str = "Namespaced"
) -> list[Json]:
    """Returns the rules by which a webhook or a policy matches some resources, with these subresources of each."""
    suffixes = [f"/{subresource}" for subresource in subresources]
    rules = []
    for group, plurals in plurals_by_group(names).items():
        matched = []
        for plural in plurals:
            matched.append(plural)
            matched += [plural + suffix for suffix in suffixes]
        rule = {
            "apiGroups": [group],
            "apiVersions": ["*"],
            "resources": matched,
            "operations": list(operations),
            "scope": scope,
        }
        rules.append(rule)
    return rules


def named_expressions(expressions: dict[str, str]) -> list[Json]:
    """Returns CEL expressions in the form that `matchConditions` and `variables` take."""
    return [{"name": name, "expression": expression} for name, expression in expressions.items()]
