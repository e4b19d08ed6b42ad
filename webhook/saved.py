"""Finding saved reviews and responses in files, folders and standard input."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.files import read_text
from nsgate.core.base.yamlio import Json, load_yaml
from nsgate.webhook.review import MAX_BYTES

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".yaml", ".yml")
_COMMENT_LINE = re.compile(r"^[ \t]*//.*", re.MULTILINE)
_SPACE = re.compile(r"\s*")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')


class Saved(NamedTuple):
    where: str
    value: Json


def read_saved(paths: list[str]) -> Iterator[Saved | Problem]:
    """Each document in order. What cannot be read is yielded as a Problem and hides nothing else."""
    for path in paths:
        files = [path]
        if path != "-" and Path(path).is_dir():
            files = sorted(
                str(each)
                for each in Path(path).rglob("*")
                if each.suffix.lower() in _SUFFIXES and not each.name.startswith(".") and each.is_file()
            )
            if not files:
                yield Problem(f"{path}: holds no file that ends in {', '.join(_SUFFIXES)}")
        for file in files:
            try:
                yield from _read(read_text(file, 4 * MAX_BYTES), "stdin" if file == "-" else file)
            except Problem as problem:
                yield problem


def _read(text: str, source: str) -> Iterator[Saved | Problem]:
    text = _COMMENT_LINE.sub("", text)
    found = _json_values(text, source) if _JSON_START.match(text) else _yaml_values(text, source)
    empty = True
    for line, value in found:
        for each in value if isinstance(value, list) else [value]:
            empty = False
            where = f"{source}:{line}"
            if isinstance(each, Problem):
                yield each
            elif isinstance(each, dict):
                yield Saved(where, each)
            else:
                yield Problem(f"{where}: not an AdmissionReview: it is not a JSON object or YAML mapping")
    if empty:
        yield Problem(f"{source}: is empty")


def _yaml_values(text: str, source: str) -> list[tuple[int, Any]]:
    return [(document.line(), document.value) for document in load_yaml(text, source)]


def _json_values(text: str, source: str) -> list[tuple[int, Any]]:
    """One value or many, on a line each or indented."""
    decoder = json.JSONDecoder(object_pairs_hook=_refuse_repeats, parse_constant=_refuse_constant)
    values: list[tuple[int, Any]] = []
    line, counted, end = 1, 0, 0
    while (space := _SPACE.match(text, end)) and (start := space.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            if isinstance(error, json.JSONDecodeError):
                try:
                    return _yaml_values(text, source)  # JSON with comments or trailing commas is YAML
                except Problem:
                    pass
            value = Problem(f"{source}:{_explain(error, line)}")
            # In JSON Lines, the next line is a fresh start.
            end = text.find("\n{", start)
            end = len(text) if end < 0 else end
        values.append((line, value))
    return values


def _explain(error: Exception, line: int) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"{error.lineno}: not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
    return f"{line}: {'nested too deeply' if isinstance(error, RecursionError) else error}"


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> Json:
    found: Json = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {quote(key)} is given twice; keep one")
        found[key] = value
    return found


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not valid JSON")
