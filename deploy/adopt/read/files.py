"""Reads manifests from files, directories or stdin, as kubectl reads them. `adopt` and `audit -f` both start here."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from nsgate.core.base.errors import Problem
from nsgate.core.base.files import read_bytes
from nsgate.core.base.yamlio import YamlError, load_yaml
from nsgate.deploy.adopt.manifest import Manifest, built_in_kind
from nsgate.deploy.adopt.read import schemas

MAX_BYTES = 64 << 20
_SUFFIXES = (".yaml", ".yml", ".json")
_LINE = re.compile(r"[^\n\r\x85\u2028\u2029]*(?:[\n\r\x85\u2028\u2029]|\Z)")  # a line, as YAML counts lines
_JSON_START = re.compile(r"\s*(?=\{)")
_HELM_PROGRESS = re.compile(r"(Pulled: \S+|Digest: sha256:[0-9a-f]+) *\n")  # `helm template oci://…` prints these too
_BOM = "\ufeff"  # `cat` leaves one wherever a file began
_DOCUMENT_SEPARATOR = re.compile(r"(?m)^---(?:\s.*)?$")
_CONTENT_LINE = re.compile(r"(?m)^\s*[^#\s]")


class _Document(NamedTuple):
    """One top-level value of a file."""

    value: Any
    line: int
    text: str = ""  # JSON keeps no text, since kubectl reads JSON that follows a "---" by YAML's rules


def read_manifests(paths: Iterable[str]) -> list[Manifest]:
    """Returns the objects in some files and directories. The path "-" is stdin."""
    manifests: list[Manifest] = []
    for path in paths:
        for file in _files_at(path):
            manifests += _read(file)
    if not manifests:
        raise Problem("there are no manifests in the input; if a command is to print them, see that it succeeds")
    return manifests


def _files_at(path: str) -> list[str]:
    if not Path(path).is_dir():
        return [path]
    return [str(file) for file in sorted(Path(path).iterdir()) if file.suffix in _SUFFIXES]


def _read(path: str) -> Iterator[Manifest]:
    source = "stdin" if path == "-" else path
    text = _decode(read_bytes(path, MAX_BYTES), source)
    try:
        documents, json_end = _json_documents(text)
        documents += _yaml_documents(text, json_end, source, len(documents))
        for number, document in enumerate(documents, 1):
            for obj in _objects_in(document.value):
                _check(obj, f"{source}:{document.line}", number)
                is_whole_document = obj is document.value  # an item of a list has no text of its own
                yield Manifest(obj, document.text if is_whole_document else "")
    except RecursionError:
        raise Problem(f"{source}: is nested too deeply to be a Kubernetes manifest") from None


def _decode(data: bytes, source: str) -> str:
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeError:
        raise Problem(f"{source}: is not text in UTF-8 or UTF-16") from None
    return re.sub(r"\r\n?", "\n", text)


def _json_documents(text: str) -> tuple[list[_Document], int]:
    """Returns the JSON objects with which the text starts, and the offset at which they end."""
    documents: list[_Document] = []
    offset = 0
    line = 1
    while opening := _JSON_START.match(text, offset):
        start = opening.end()
        try:
            value, end = json.JSONDecoder().raw_decode(text, start)
        except ValueError:
            break  # the rest may be YAML in flow style; if not, the YAML reader names the fault
        line += text.count("\n", offset, start)
        documents.append(_Document(_without_lone_surrogates(value), line))
        line += text.count("\n", start, end)
        offset = end
    return documents, offset


def _without_lone_surrogates(value: Any) -> Any:
    """Replaces half of a surrogate pair by U+FFFD. kubectl does that in JSON, and refuses such a half in YAML."""
    encoded = json.dumps(value, ensure_ascii=False).encode("utf-16", "surrogatepass")
    return json.loads(encoded.decode("utf-16", "replace"))


def _yaml_documents(text: str, offset: int, source: str, documents_before: int) -> list[_Document]:
    """Returns the YAML documents from `offset` on. Only the kinds that adoption changes are parsed in full."""
    lines = _yaml_lines(text, offset)
    # The parser gets a comment for each line that is left out, so that its line numbers are those of the file.
    parsable = "".join(line or "#\n" for line in lines)
    try:
        # An outline is a document's top three levels, which hold its kind and name. `foreign` reads as kubectl does.
        outlines = load_yaml(parsable, source, foreign=True, levels=3)
    except YamlError as error:
        title = _title_of_last_document(lines[: error.line], documents_before)
        raise Problem(f"{error}\nin {title}") from None
    # The first document also gets the comments and empty documents before it.
    starts = [0, *(outline.start for outline in outlines[1:]), len(lines)]
    documents = []
    for index, outline in enumerate(outlines):
        own_text = "".join(lines[starts[index] : starts[index + 1]])
        value = outline.value
        if _needs_every_level(value):
            number = documents_before + index + 1
            value = load_yaml(own_text, f"{source}, document {number}", foreign=True)[0].value
        documents.append(_Document(value, outline.line(), own_text))
    return documents


def _yaml_lines(text: str, offset: int) -> list[str]:
    """Returns the lines of the text, with "" for those before `offset` and for Helm's progress messages."""
    lines = [""] * text.count("\n", 0, offset)
    rest = text[offset:].removesuffix("\n") + "\n"
    for line in _LINE.findall(rest):
        lines.append("" if _HELM_PROGRESS.fullmatch(line) else line.removeprefix(_BOM))
    return lines


def _needs_every_level(value: Any) -> bool:
    if _is_list(value):
        return True
    return isinstance(value, dict) and built_in_kind(value) in schemas.CHANGED_KINDS


def _title_of_last_document(lines: list[str], documents_before: int) -> str:
    """Guesses the number, kind and name of the document in which these lines end, for text that cannot be parsed."""
    parts = _DOCUMENT_SEPARATOR.split("".join(lines))
    with_content = [part for part in parts if _CONTENT_LINE.search(part)]
    kind = re.search(r"(?m)^kind: *(\S+)", parts[-1])
    name = re.search(r"(?m)^ +name: *(\S+)", parts[-1])
    return _title(documents_before + len(with_content), kind[1] if kind else None, name[1] if name else None)


def _is_list(value: Any) -> bool:
    """Whether kubectl would apply a value's `items` in its place. kubectl takes whatever has `items` for a list."""
    return isinstance(value, dict) and "items" in value


def _objects_in(value: Any) -> Iterator[Any]:
    """Yields the value itself, or the items of a list. The items of a typed list, such as a RoleList, need no kind."""
    if not _is_list(value) or not isinstance(value["items"], list | None):
        yield value
        return
    item_kind = str(value.get("kind") or "").removesuffix("List")
    for item in value["items"] or ():
        is_untyped = isinstance(item, dict) and not item.get("kind") and not item.get("apiVersion")
        if is_untyped and item_kind:
            fields = {key: field for key, field in item.items() if key not in ("apiVersion", "kind")}
            yield {"apiVersion": value.get("apiVersion"), "kind": item_kind, **fields}
        else:
            yield from _objects_in(item)


def _check(obj: Any, file_and_line: str, number: int) -> None:
    kind = name = None
    if isinstance(obj, dict):
        kind = obj.get("kind")
        if isinstance(obj.get("metadata"), dict):
            name = obj["metadata"].get("name")
    as_json = json.loads(json.dumps(obj))  # in YAML, a key need not be a string
    schemas.check(as_json, schemas.schema_of(obj), f"{file_and_line}: {_title(number, kind, name)}")


def _title(number: int, kind: object, name: object) -> str:
    return f"document {number} ({kind or 'no kind'} {name or 'with no name'})"
