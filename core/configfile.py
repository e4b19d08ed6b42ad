"""Config text to models and back, with errors that give file, line and the likely fix."""

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from nsgate.core import config as models
from nsgate.core.config import Config, Misfit
from nsgate.core.documents import Location, dump_yaml, load_yaml, read_text
from nsgate.core.errors import Problem, closest, quote

MAX_BYTES = 256 << 10
_MAX_ERRORS = 10

_SECTIONS: dict[str, type[models.Model]] = {
    "": Config,
    "settings": models.Settings,
    "scopes": models.Scope,
    "namespaces": models.Namespaces,
    "selector": models.LabelSelector,
    "matchExpressions": models.Expression,
    "resources": models.Resource,
    "grants": models.Grant,
    "drain": models.Drain,
}
_KEYS = {name: [str(f.alias) for f in model.model_fields.values()] for name, model in _SECTIONS.items()}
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
    return parse_config(read_text(path, MAX_BYTES), "stdin" if path == "-" else path)


def parse_config(text: str, source: str) -> Config:
    if len(text) > MAX_BYTES:
        raise Problem(f"{source}: larger than the limit of {MAX_BYTES >> 10} KiB")
    documents = load_yaml(text, source)
    if not documents:
        raise Problem(f'{source}: is empty; a config starts with "version: 1" and lists "scopes"')
    if len(documents) > 1:
        raise Problem(f"{source}:{documents[1].line()}: a second YAML document starts here; a config is one")
    try:
        return Config.model_validate(documents[0].value)
    except ValidationError as error:
        found = _explain(error.errors())
    found.sort(key=lambda each: documents[0].line(each[0]))
    lines = [f"{source}:{documents[0].line(at)}: {_path(at)}: {message}" for at, message in found]
    if len(lines) > _MAX_ERRORS:
        lines[_MAX_ERRORS:] = [f"... and {len(lines) - _MAX_ERRORS} more"]
    raise Problem("\n".join(lines))


def dump_config(config: Config) -> str:
    """One spelling for configs that mean the same."""
    return dump_yaml(config.model_dump(mode="json", by_alias=True, exclude_defaults=True))


def _explain(errors: list[ErrorDetails]) -> list[tuple[Location, str]]:
    found: list[tuple[Location, str]] = []
    # Errors that merely follow from another: a misspelt key is also missing, a list of bad entries empty.
    echoes: set[tuple[str, Location]] = set()
    for error in errors:
        at: Location = tuple(part for part in error["loc"] if part != "[key]")
        cause = error.get("ctx", {}).get("error")
        echoes.add(("too_short", at[:-1]))
        echoes.add(("too_short", at[:-2]))
        if error["type"] == "extra_forbidden":
            message, meant = _unknown_key(at)
            echoes.add(("missing", (*at[:-1], meant)))
        elif cause:
            at, message = at + (cause.location if isinstance(cause, Misfit) else ()), str(cause)
        elif error["type"] == "literal_error":
            message = f"must be {error['ctx']['expected']}, not {quote(error['input'])}".replace("'", '"')
        else:
            message = _MESSAGES.get(error["type"], error["msg"].replace("Input should", "must"))
        found.append((at, message))
    return [each for each, error in zip(found, errors, strict=True) if (error["type"], each[0]) not in echoes]


def _unknown_key(at: Location) -> tuple[str, str]:
    """The message, and the key that was probably meant."""
    key = str(at[-1])
    section = next((part for part in reversed(at[:-1]) if isinstance(part, str)), "")
    if meant := closest(key, _KEYS[section]):
        return f"unknown key; did you mean {quote(meant)}?", meant
    for name, keys in _KEYS.items():
        if key in keys:
            return f"unknown key here; it belongs {f'under {quote(name)}' if name else 'at the top'}", name
    return f"unknown key; the keys here are {', '.join(_KEYS[section])}", ""


def _path(at: Location) -> str:
    parts = (f"[{p}]" if isinstance(p, int) else f".{p}" if p.isidentifier() else f"[{quote(p)}]" for p in at)
    return "".join(parts).removeprefix(".") or "the config"
