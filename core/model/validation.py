"""Validates YAML against a model, and turns pydantic's errors into messages that a user can act on.

Each message gives the file, the line, the key and the likely fix. The config, the chart's values and the profiles of
`nsgate adopt` are all checked through `validate`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from nsgate.core.base.errors import Problem, closest, quote
from nsgate.core.base.yamlio import Document, Location
from nsgate.core.kube.selector import Term
from nsgate.core.model.fields import FieldError, LabelSelector, Model
from nsgate.core.model.metacontroller import Manifest

M = TypeVar("M", bound=Model)
# Says where a part of the validated value was written: in which file, on which line, and at which location there.
Origin = Callable[[Location], tuple[str, int, Location]]

_MAX_ERRORS = 10
_MESSAGES = {  # by pydantic's type of error
    "missing": "is required; add it",
    "tuple_type": 'must be a list; write [a, b], or one "- entry" per line',
    "model_type": "must be a mapping of keys to values",
    "dict_type": "must be a mapping of keys to values",
    "too_short": "is empty; list at least one",
    "int_type": "must be a whole number, without quotes",
    "bool_type": "must be true or false, without quotes",
}


class _Mistake(NamedTuple):
    type: str  # pydantic's type of error
    at: Location
    message: str


def origin_in(document: Document, source: str) -> Origin:
    """The origin of a value that is one whole document."""
    return lambda at: (source, document.line(at), at)


def validate(model: type[M], value: Any, origin: Origin) -> M:
    """Returns the value as a model, or raises a Problem with one line for each mistake."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        mistakes = _explain(model, error.errors(), origin)
    mistakes.sort(key=lambda mistake: origin(mistake.at)[:2])  # by file and line
    lines = [describe(origin, mistake.at, mistake.message) for mistake in mistakes[:_MAX_ERRORS]]
    if len(mistakes) > _MAX_ERRORS:
        lines.append(f"... and {len(mistakes) - _MAX_ERRORS} more")
    raise Problem("\n".join(lines))


def describe(origin: Origin, at: Location, message: str) -> str:
    """One line of an error, such as `config.yaml:7: scopes[0].name: is required`."""
    source, line, location = origin(at)
    return f"{source}:{line}: {_path(location)}: {message}"


def _explain(root: type[Model], errors: list[ErrorDetails], origin: Origin) -> list[_Mistake]:
    """Rewords pydantic's errors, and drops those that merely follow from another."""
    mistakes = []
    consequences: set[tuple[str, Location]] = set()
    for error in errors:
        at: Location = tuple(part for part in error["loc"] if part != "[key]")
        # A list whose entries are all bad is also reported as empty.
        consequences.add(("too_short", at[:-1]))
        consequences.add(("too_short", at[:-2]))
        if error["type"] == "extra_forbidden":
            message, intended_key = _unknown_key(root, at)
            # A misspelt key is also reported as missing.
            consequences.add(("missing", (*at[:-1], intended_key)))
            mistakes.append(_Mistake(error["type"], at, message))
        else:
            mistakes.append(_bad_value(error, at, origin))
    return [mistake for mistake in mistakes if (mistake.type, mistake.at) not in consequences]


def _bad_value(error: ErrorDetails, at: Location, origin: Origin) -> _Mistake:
    raised = error.get("ctx", {}).get("error")  # by one of our validators
    if isinstance(raised, FieldError):
        at += raised.location
        message = str(raised)
        if raised.other:
            other_source, other_line, _ = origin((*error["loc"], *raised.other))
            source, _, _ = origin(at)
            if other_source != source:
                message += f" (the other is at {other_source}:{other_line})"
    elif raised:
        message = str(raised)
    elif error["type"] == "literal_error":
        message = f"must be {error['ctx']['expected']}, not {quote(error['input'])}".replace("'", '"')
    else:
        message = _MESSAGES.get(error["type"], error["msg"].replace("Input should", "must"))
    return _Mistake(error["type"], at, message)


def _unknown_key(root: type[Model], at: Location) -> tuple[str, str]:
    """The message for an unknown key, and the key that was probably meant, or ""."""
    key = str(at[-1])
    sections = _sections_leading_to(root, at)
    *outer_sections, (_, model) = sections
    keys = _keys_of(model)
    similar = closest(key, keys)
    if any(section is Manifest for _, section in sections):
        return f"nsgate does not support this field; it supports {', '.join(keys)}", similar or ""
    if similar:
        return f"unknown key; did you mean {quote(similar)}?", similar
    # The key may be right, and only be indented too little or too much.
    for name, nearby in (*keys.items(), *reversed(outer_sections)):
        if nearby and key in _keys_of(nearby):
            where = f"under {quote(name)}" if name else "at the top"
            return f"unknown key here; it belongs {where}", name
    return f"unknown key; the keys here are {', '.join(keys)}", ""


def _sections_leading_to(root: type[Model], at: Location) -> list[tuple[str, type[Model]]]:
    """Each key and its model, from the root down to the model that holds the key at `at`. The root's key is ""."""
    sections = [("", root)]
    model = root
    for part in at[:-1]:
        if isinstance(part, int):  # an index in a list
            continue
        if inner := _keys_of(model).get(part):
            model = inner
            sections.append((part, inner))
    return sections


def _keys_of(model: type[Model]) -> dict[str, type[Model] | None]:
    """A model's keys, each with the model of what the key holds, or None if it holds plain values."""
    return {str(field.alias): _model_in(field.annotation) for field in model.model_fields.values()}


def _model_in(annotation: object) -> type[Model] | None:
    """The first model in a type such as `tuple[Scope, ...] | None`."""
    if isinstance(annotation, type) and issubclass(annotation, Model):
        return annotation
    if annotation is Term:  # a selector is held as terms, and written as a LabelSelector
        return LabelSelector
    for argument in get_args(annotation):
        if model := _model_in(argument):
            return model
    return None


def _path(at: Location) -> str:
    """Writes a location as users know it, such as `scopes[0].namespaces`."""
    path = ""
    for part in at:
        if isinstance(part, int):
            path += f"[{part}]"
        elif part.isidentifier():
            path += f".{part}"
        else:
            path += f"[{quote(part)}]"
    return path.removeprefix(".") or "the config"
