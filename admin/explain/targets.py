"""Finding the object that `nsgate explain` is asked about."""

from collections.abc import Iterable
from typing import NamedTuple

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.kube.client.api import METADATA, Api
from nsgate.core.kube.discovery import Discovery


class Found(NamedTuple):
    resource: str
    meta: Json


async def find_target(
    discovery: Discovery, api: Api, namespace: str, target: str, known: Iterable[str]
) -> Found | None:
    """`target` is KIND/NAME. Returns None if the kind is none of the `known` resources."""
    word, _, name = target.partition("/")
    if not name:
        raise Problem(f"{quote(target)} is not KIND/NAME")
    resource = resources.lookup(word, known)
    if not resource:
        return None
    kind = await discovery.find(resource)
    obj = await api.get(kind.path(namespace, name), accept=METADATA)
    if not obj:
        raise Problem(f"namespace {namespace} has no {quote(name)} among its {resource}")
    return Found(resource, obj["metadata"])


def in_no_scope(target: str) -> Json:
    """The answer about an object whose kind no scope lists."""
    kind = target.partition("/")[0]
    return {"scope": None, "served": False, "why": [f"no scope lists {kind} among its resources"]}
