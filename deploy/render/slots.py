"""Places in a manifest that a value decides. `fill` puts values in, and `chart` turns them into templates."""

from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any

from nsgate.core.base.yamlio import Json


@dataclass(frozen=True)
class Value:
    """With a `prefix` it is text."""

    path: str
    prefix: str = ""


@dataclass(frozen=True)
class If:
    """A key or an entry that is there only if the value at `path` is set; or, unless `holds`, only if it is empty."""

    path: str
    then: Any
    holds: bool = True


@dataclass(frozen=True)
class Labelled:
    """Our labels, and the user's."""

    ours: dict[str, str]


def if_set(path: str) -> If:
    return If(path, Value(path))


def fill(node: Any, values: Json) -> Any:
    def at(path: str) -> Any:
        return reduce(getitem, path.split("."), values)

    def present(each: Any) -> bool:
        return not isinstance(each, If) or (bool(at(each.path)) == each.holds and present(each.then))

    match node:
        case Value(path, prefix):
            return f"{prefix}{at(path)}" if prefix else at(path)
        case If(_, then):
            return fill(then, values)
        case Labelled(ours):
            return {**values["labels"], **ours}
        case dict():
            return {key: fill(each, values) for key, each in node.items() if present(each)}
        case list():
            return [fill(each, values) for each in node if present(each)]
    return node
