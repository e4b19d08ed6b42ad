"""Config text to models and back, with errors that give file, line and the likely fix."""

from pathlib import Path
from typing import TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from nsgate.core.base.errors import Problem, closest, quote
from nsgate.core.base.files import read_bytes
from nsgate.core.base.yamlio import Document, Json, Location, dump_yaml, load_yaml
from nsgate.core.kube.selector import Term
from nsgate.core.model import metacontroller as manifests
from nsgate.core.model.config import Config
from nsgate.core.model.fields import LabelSelector, Misfit, Model

MAX_BYTES = 256 << 10
_MAX_ERRORS = 10

M = TypeVar("M", bound=Model)
_MESSAGES = {
    "missing": "is required; add it",
    "tuple_type": 'must be a list; write [a, b], or one "- entry" per line',
    "model_type": "must be a mapping of keys to values",
    "dict_type": "must be a mapping of keys to values",
    "too_short": "is empty; list at least one",
    "int_type": "must be a whole number, without quotes",
    "bool_type": "must be true or false, without quotes",
}


def read_config(path: str) -> Config:
    """Unlike text from a ConfigMap, a file may refer to decorators' manifests beside it."""
    source = "stdin" if path == "-" else path
    document = _load(read_bytes(path, MAX_BYTES), source)
    decorators = document.value.get("decorators") if isinstance(document.value, dict) else None
    skipped: list[str] = []
    for index, entry in enumerate(list(decorators) if isinstance(decorators, list) else ()):
        if isinstance(entry, dict) and isinstance(entry.get("controller"), str):
            entry["controller"], *more = _read_manifests(str(Path(path).parent / entry["controller"]), skipped)
            for each in more:
                document.lines["decorators", len(document.value["decorators"])] = document.line(("decorators", index))
                document.value["decorators"].append({**entry, "controller": each})
    config = _validate(Config, document, source)
    config._skipped = skipped
    return config


def parse_config(text: str, source: str) -> Config:
    return _validate(Config, _load(text, source), source)


def _read_manifests(path: str, skipped: list[str]) -> list[Json]:
    found, others = [], []
    for document in load_yaml(read_bytes(path, 16 * MAX_BYTES), path):
        value = document.value if isinstance(document.value, dict) else {}
        if value.get("kind") in manifests.KINDS:
            found.append(_validate(manifests.Manifest, document, path).raw)
        else:
            name = meta.get("name") if isinstance(meta := value.get("metadata"), dict) else None
            others.append(f"{value.get('kind', 'the document')} {name or f'on line {document.line()}'}")
    if not found:
        raise Problem(f"{path}: holds no DecoratorController or CompositeController")
    skipped += [f"{path}: skipped {', '.join(others)}; apply such objects yourself"] if others else []
    return found


def _load(text: str | bytes, source: str) -> Document:
    if len(text) > MAX_BYTES:
        raise Problem(f"{source}: larger than the limit of {MAX_BYTES >> 10} KiB")
    documents = load_yaml(text, source)
    if not documents:
        raise Problem(f'{source}: is empty; a config starts with "version: 1" and lists "scopes"')
    if len(documents) > 1:
        raise Problem(f"{source}:{documents[1].line()}: a second YAML document starts here; a config is one")
    return documents[0]


def _validate(model: type[M], document: Document, source: str) -> M:
    try:
        return model.model_validate(document.value)
    except ValidationError as error:
        found = _explain(model, error.errors())
    found.sort(key=lambda each: document.line(each[0]))
    lines = [f"{source}:{document.line(at)}: {_path(at)}: {message}" for at, message in found]
    if len(lines) > _MAX_ERRORS:
        lines[_MAX_ERRORS:] = [f"... and {len(lines) - _MAX_ERRORS} more"]
    raise Problem("\n".join(lines))


def dump_config(config: Config) -> str:
    """One spelling for configs that mean the same."""
    return dump_yaml(config.model_dump(mode="json", by_alias=True, exclude_defaults=True))


def json_schema() -> Json:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Config.model_json_schema()}


def _explain(root: type[Model], errors: list[ErrorDetails]) -> list[tuple[Location, str]]:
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
            at, message = at + (cause.location if isinstance(cause, Misfit) else ()), str(cause)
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
