"""Reads saved reviews and responses from files, folders and standard input, for `nsgate replay`.

A file may hold JSON, JSON Lines or YAML, with one document or many. A document that cannot be read is reported with its
file and line, and does not hide the documents that follow.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.files import read_text
from nsgate.core.base.yamlio import Json, load_yaml
from nsgate.webhook.review import MAX_BYTES

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".yaml", ".yml")
_MAX_FILE_BYTES = 4 * MAX_BYTES
_COMMENT_LINE = re.compile(r"^[ \t]*//.*", re.MULTILINE)
_NOT_SPACE = re.compile(r"\S")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')

_Values = list[tuple[int, Any]]  # the top-level values of a file, each with the line on which it starts


class Saved(NamedTuple):
    """One document from a file."""

    where: str  # FILE:LINE
    value: Json


def read_saved(paths: list[str]) -> Iterator[Saved | Problem]:
    """Yields every document in order, or a Problem in place of what cannot be read. The path "-" is standard input."""
    for path in paths:
        is_folder = path != "-" and Path(path).is_dir()
        files = _files_in(Path(path)) if is_folder else [path]
        if not files:
            yield Problem(f"{path}: holds no file that ends in {', '.join(_SUFFIXES)}")
        for file in files:
            source = "stdin" if file == "-" else file
            try:
                yield from _documents_in(read_text(file, _MAX_FILE_BYTES), source)
            except Problem as problem:
                yield problem


def _files_in(folder: Path) -> list[str]:
    """The JSON and YAML files in a folder and below. A hidden file may be a recording that is still being written."""
    files = []
    for path in folder.rglob("*"):
        if path.suffix.lower() in _SUFFIXES and not path.name.startswith(".") and path.is_file():
            files.append(str(path))
    return sorted(files)


def _documents_in(text: str, source: str) -> Iterator[Saved | Problem]:
    """Yields the documents of one file. Each item of a top-level list counts as a document."""
    text = _COMMENT_LINE.sub("", text)
    values = _json_values(text, source) if _JSON_START.match(text) else _yaml_values(text, source)
    is_empty = True
    for line, value in values:
        where = f"{source}:{line}"
        documents = value if isinstance(value, list) else [value]
        for document in documents:
            is_empty = False
            if isinstance(document, Problem):
                yield document
            elif isinstance(document, dict):
                yield Saved(where, document)
            else:
                yield Problem(f"{where}: not an AdmissionReview: it is not a JSON object or YAML mapping")
    if is_empty:
        yield Problem(f"{source}: is empty")


def _yaml_values(text: str, source: str) -> _Values:
    return [(document.line(), document.value) for document in load_yaml(text, source)]


def _json_values(text: str, source: str) -> _Values:
    """Decodes JSON values that follow each other, on one line each or indented. A malformed value becomes a Problem."""
    decoder = json.JSONDecoder(object_pairs_hook=_refuse_repeated_keys, parse_constant=_refuse_constant)
    values: _Values = []
    line = 1
    previous_start = end = 0
    while next_value := _NOT_SPACE.search(text, end):
        start = next_value.start()
        line += text.count("\n", previous_start, start)
        previous_start = start
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            if isinstance(error, json.JSONDecodeError):
                with suppress(Problem):
                    return _yaml_values(text, source)  # JSON with comments or trailing commas is valid YAML
            value = Problem(f"{source}:{_describe_error(error, line)}")
            # In JSON Lines, decoding can go on at the next line that opens an object.
            next_object = text.find("\n{", start)
            end = len(text) if next_object < 0 else next_object
        values.append((line, value))
    return values


def _describe_error(error: Exception, line: int) -> str:
    """A line number and the cause. Only a syntax error knows its own line; any other gets the value's first line."""
    if isinstance(error, json.JSONDecodeError):
        return f"{error.lineno}: not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
    if isinstance(error, RecursionError):
        return f"{line}: nested too deeply"
    return f"{line}: {error}"


def _refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> Json:
    mapping: Json = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {quote(key)} is given twice; keep one")
        mapping[key] = value
    return mapping


def _refuse_constant(name: str) -> None:
    """Refuses NaN and Infinity, which Python's decoder would accept."""
    raise ValueError(f"{name} is not valid JSON")
