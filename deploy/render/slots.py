"""Slots: the placeholders in a rendered object for values that the user can set, such as the image.

`fill` puts the values into the slots, for `nsgate manifests`. `chart.py` turns the same slots into Helm templates.
A slot names its value by a path such as "webhook.replicas".
"""

from dataclasses import dataclass, replace
from typing import Any

from nsgate.core.base.yamlio import Json


@dataclass(frozen=True)
class Value:
    """Stands for the value at `path`. With a `prefix`, it stands for a string of the prefix and that value."""

    path: str
    prefix: str = ""


@dataclass(frozen=True)
class If:
    """Stands for a key or a list's entry that is there only if the value at `path` is set.

    With `is_set=False`, the key or entry is there only if the value is empty.
    """

    path: str
    then: Any
    is_set: bool = True


@dataclass(frozen=True)
class Labels:
    """Stands for the user's labels together with nsgate's own, which win."""

    ours: dict[str, str]


def if_set(path: str) -> If:
    """Returns a slot for a key that has the value at `path`, and is left out if that is empty."""
    return If(path, Value(path))


def with_users_labels(obj: Json | If) -> Json | If:
    """Returns an object whose labels are a slot, so that it gets the user's labels too."""
    if isinstance(obj, If):
        return replace(obj, then=with_users_labels(obj.then))
    metadata = {**obj["metadata"], "labels": Labels(obj["metadata"]["labels"])}
    return {**obj, "metadata": metadata}


def fill(node: Any, values: Json) -> Any:
    """Returns a copy of an object, or of any part of one, with the values in place of the slots."""
    match node:
        case Value(path, prefix):
            value = _value_at(path, values)
            return f"{prefix}{value}" if prefix else value
        case If(_, then):
            return fill(then, values)
        case Labels(ours):
            return {**values["labels"], **ours}
        case dict():
            return {key: fill(child, values) for key, child in node.items() if _is_present(child, values)}
        case list():
            return [fill(child, values) for child in node if _is_present(child, values)]
    return node


def _is_present(node: Any, values: Json) -> bool:
    if not isinstance(node, If):
        return True
    is_set = bool(_value_at(node.path, values))
    return is_set == node.is_set and _is_present(node.then, values)


def _value_at(path: str, values: Json) -> Any:
    value: Any = values
    for key in path.split("."):
        value = value[key]
    return value
