"""Finds the object that `nsgate explain NAMESPACE KIND/NAME` is asked about."""

from collections.abc import Iterable
from typing import NamedTuple

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.kube.client.api import METADATA, Api
from nsgate.core.kube.discovery import Discovery
from nsgate.core.kube.selector import Labels


class Target(NamedTuple):
    resource: str
    name: str
    labels: Labels


async def find_target(
    discovery: Discovery, api: Api, namespace: str, reference: str, known: Iterable[str]
) -> Target | None:
    """Reads the object whose `reference` is KIND/NAME. Returns None if the kind is none of the `known` resources."""
    kind_name, _, name = reference.partition("/")
    if not name:
        raise Problem(f"{quote(reference)} is not KIND/NAME")
    resource = resources.lookup(kind_name, known)
    if not resource:
        return None
    kind = await discovery.find(resource)
    obj = await api.get(kind.path(namespace, name), accept=METADATA)
    if not obj:
        raise Problem(f"namespace {namespace} has no {quote(name)} among its {resource}")
    return Target(resource, name, obj["metadata"].get("labels") or {})


def in_no_scope(reference: str) -> Json:
    """Returns the answer about an object whose kind no scope lists."""
    kind_name = reference.partition("/")[0]
    return {"scope": None, "served": False, "why": [f"no scope lists {kind_name} among its resources"]}
