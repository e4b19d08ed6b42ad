"""From YAML to a model, with errors that give file, line and the likely fix."""

from collections.abc import Callable
from typing import Any, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from nsgate.core.base.errors import Problem, closest, quote
from nsgate.core.base.yamlio import Document, Location
from nsgate.core.kube.selector import Term
from nsgate.core.model import metacontroller as manifests
from nsgate.core.model.fields import FieldError, LabelSelector, Model

M = TypeVar("M", bound=Model)
Origin = Callable[[Location], tuple[str, int, Location]]  # a value's file, line, and location in that file

_MAX_ERRORS = 10
_MESSAGES = {
    "missing": "is required; add it",
    "tuple_type": 'must be a list; write [a, b], or one "- entry" per line',
    "model_type": "must be a mapping of keys to values",
    "dict_type": "must be a mapping of keys to values",
    "too_short": "is empty; list at least one",
    "int_type": "must be a whole number, without quotes",
    "bool_type": "must be true or false, without quotes",
}


def origin_in(document: Document, source: str) -> Origin:
    return lambda at: (source, document.line(at), at)


def validate(model: type[M], value: Any, origin: Origin) -> M:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        found = [(*origin(at), message) for at, message in _explain(model, error.errors(), origin)]
    found.sort(key=lambda each: each[:2])
    lines = [f"{source}:{line}: {_path(at)}: {message}" for source, line, at, message in found]
    if len(lines) > _MAX_ERRORS:
        lines[_MAX_ERRORS:] = [f"... and {len(lines) - _MAX_ERRORS} more"]
    raise Problem("\n".join(lines))


def describe(origin: Origin, at: Location, message: str) -> str:
    """One line of an error, such as `config.yaml:7: scopes[0].name: is required`."""
    source, line, location = origin(at)
    return f"{source}:{line}: {_path(location)}: {message}"


def _explain(root: type[Model], errors: list[ErrorDetails], origin: Origin) -> list[tuple[Location, str]]:
    found: list[tuple[Location, str]] = []
    # Errors that merely follow from another: a misspelt key is also missing, a list of bad entries empty.
    echoes: set[tuple[str, Location]] = set()
    for error in errors:
        at: Location = tuple(part for part in error["loc"] if part != "[key]")
        cause = error.get("ctx", {}).get("error")
        echoes.add(("too_short", at[:-1]))
        echoes.add(("too_short", at[:-2]))
        if error["type"] == "extra_forbidden":
            message, meant = _unknown_key(root, at)
            echoes.add(("missing", (*at[:-1], meant)))
        elif cause:
            at, message = at + (cause.location if isinstance(cause, FieldError) else ()), str(cause)
            if isinstance(cause, FieldError) and cause.other:
                source, line, _ = origin((*error["loc"], *cause.other))
                message += f" (the other is at {source}:{line})" if source != origin(at)[0] else ""
        elif error["type"] == "literal_error":
            message = f"must be {error['ctx']['expected']}, not {quote(error['input'])}".replace("'", '"')
        else:
            message = _MESSAGES.get(error["type"], error["msg"].replace("Input should", "must"))
        found.append((at, message))
    return [each for each, error in zip(found, errors, strict=True) if (error["type"], each[0]) not in echoes]


def _sections(model: type[Model]) -> dict[str, type[Model] | None]:
    """A model's keys, each with the model of what it holds."""

    def inner(annotation: object) -> type[Model] | None:
        if isinstance(annotation, type) and issubclass(annotation, Model):
            return annotation
        return LabelSelector if annotation is Term else next(filter(None, map(inner, get_args(annotation))), None)

    return {str(field.alias): inner(field.annotation) for field in model.model_fields.values()}


def _unknown_key(root: type[Model], at: Location) -> tuple[str, str]:
    """The message, and the key that was probably meant."""
    key, trail = str(at[-1]), [("", root)]
    for part in at[:-1]:
        if isinstance(part, str) and (inner := _sections(trail[-1][1]).get(part)):
            trail.append((part, inner))
    keys = _sections(trail[-1][1])
    if any(model is manifests.Manifest for _, model in trail):
        return f"nsgate does not support this field; it supports {', '.join(keys)}", closest(key, keys) or ""
    if meant := closest(key, keys):
        return f"unknown key; did you mean {quote(meant)}?", meant
    for name, model in (*keys.items(), *reversed(trail[:-1])):
        if model and key in _sections(model):
            return f"unknown key here; it belongs {f'under {quote(name)}' if name else 'at the top'}", name
    return f"unknown key; the keys here are {', '.join(keys)}", ""


def _path(at: Location) -> str:
    parts = (f"[{p}]" if isinstance(p, int) else f".{p}" if p.isidentifier() else f"[{quote(p)}]" for p in at)
    return "".join(parts).removeprefix(".") or "the config"
