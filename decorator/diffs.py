"""Compares two forms of an object, and describes the difference for `nsgate decorator --dry-run`."""

import difflib
from typing import Literal

import msgspec

from nsgate.core.base.yamlio import Json, dump_yaml
from nsgate.core.kube.applying import significant_fields
from nsgate.decorator.attachments import DECORATOR_ANNOTATION


def comparable(obj: Json) -> Json:
    """A copy of the object without its status, the server's bookkeeping and the decorator's annotation.

    What Metacontroller created may lack that annotation, which is no reason to update or recreate the object.
    """
    stripped = significant_fields(obj)
    annotations = dict(stripped["metadata"].pop("annotations", {}))
    annotations.pop(DECORATOR_ANNOTATION, None)
    if annotations:
        stripped["metadata"]["annotations"] = annotations
    return stripped


def describe_diff(title: str, before: Json | None, after: Json | None) -> str:
    """A unified diff of the two forms as YAML, under a comment with the title. A Secret's values are never shown."""
    old_lines = _yaml_lines(before, other=after, age="old")
    new_lines = _yaml_lines(after, other=before, age="new")
    diff = list(difflib.unified_diff(old_lines, new_lines, lineterm=""))
    without_file_names = diff[2:]
    return "\n".join([f"# {title}", *without_file_names])


def _yaml_lines(obj: Json | None, *, other: Json | None, age: Literal["old", "new"]) -> list[str]:
    if obj is None:
        return []
    shown = comparable(obj)
    if obj.get("kind") == "Secret":
        other = other or {}
        _hide_values(shown, other, "data", age)
        _hide_values(shown, other, "stringData", age)
        # kubectl's last-applied annotation repeats the data.
        _hide_values(shown["metadata"], other.get("metadata", {}), "annotations", age)
    with_sorted_keys = msgspec.json.decode(msgspec.json.encode(shown, order="sorted"))
    return dump_yaml(with_sorted_keys).splitlines()


def _hide_values(shown: Json, other: Json, field: str, age: Literal["old", "new"]) -> None:
    """Hides each value of `shown[field]`. One that differs in `other` is marked with `age`, so the diff shows it."""
    if field not in shown:
        return
    other_items = _as_mapping(other.get(field)).items()
    hidden = {}
    for key, value in _as_mapping(shown[field]).items():
        is_unchanged = (key, value) in other_items
        hidden[key] = "(hidden)" if is_unchanged else f"(hidden, {age})"
    shown[field] = hidden


def _as_mapping(value: object) -> Json:
    return value if isinstance(value, dict) else {}
