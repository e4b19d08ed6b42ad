"""An operator's manifests, as text. A document that is not changed is written back as it came."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from nsgate.core.base.errors import Problem
from nsgate.core.base.files import read_bytes
from nsgate.core.base.yamlio import YamlError, load_yaml
from nsgate.deploy.adopt.manifest import Manifest
from nsgate.deploy.adopt.read import schemas

MAX_BYTES = 64 << 20
_LINE = re.compile(r"[^\n\r\x85\u2028\u2029]*(?:[\n\r\x85\u2028\u2029]|\Z)")  # as YAML counts them
_JSON_START = re.compile(r"\s*(?=\{)")
_HELM_PROGRESS = re.compile(r"(Pulled: \S+|Digest: sha256:[0-9a-f]+) *\n")  # `helm template oci://…` prints these too
_BOM = "\ufeff"  # which `cat` leaves where each file began


def read_manifests(paths: Iterable[str]) -> list[Manifest]:
    files = (each for path in paths for each in (sorted(Path(path).iterdir()) if Path(path).is_dir() else [path]))
    named = (str(each) for each in files if isinstance(each, str) or each.suffix in (".yaml", ".yml", ".json"))
    if not (found := [manifest for path in named for manifest in _read(path)]):
        raise Problem("there are no manifests in the input; if a command is to print them, see that it succeeds")
    return found


class _Document(NamedTuple):
    """One top-level value of a file."""

    value: Any
    line: int
    text: str = ""  # as it came. JSON has none, since kubectl reads JSON that follows a "---" by YAML's rules


def _read(path: str) -> Iterator[Manifest]:
    data, source = read_bytes(path, MAX_BYTES), "stdin" if path == "-" else path
    try:
        text = re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data)))
    except UnicodeError:
        raise Problem(f"{source}: is not text in UTF-8 or UTF-16") from None
    try:
        documents, end = _json_documents(text)
        documents += _yaml_documents(text, end, source, len(documents))
        for number, document in enumerate(documents, 1):
            for obj in _objects_in(document.value):
                _check(obj, f"{source}:{document.line}", number)
                yield Manifest(obj, document.text if obj is document.value else "")
    except RecursionError:
        raise Problem(f"{source}: is nested too deeply to be a Kubernetes manifest") from None


def _json_documents(text: str) -> tuple[list[_Document], int]:
    """The JSON objects in a row with which the text starts, and the offset at which they end."""
    documents: list[_Document] = []
    end, line = 0, 1
    while opening := _JSON_START.match(text, end):
        start = opening.end()
        try:
            value, stop = json.JSONDecoder().raw_decode(text, start)
        except ValueError:
            break  # it may be YAML in flow style; if not, the YAML reader names the fault
        line += text.count("\n", end, start)
        documents.append(_Document(_without_lone_surrogates(value), line))
        line += text.count("\n", start, stop)
        end = stop
    return documents, end


def _without_lone_surrogates(value: Any) -> Any:
    """kubectl reads half of a surrogate pair as U+FFFD, and refuses one in YAML."""
    encoded = json.dumps(value, ensure_ascii=False).encode("utf-16", "surrogatepass")
    return json.loads(encoded.decode("utf-16", "replace"))


def _yaml_documents(text: str, start: int, source: str, earlier: int) -> list[_Document]:
    """The documents from offset `start` on. `earlier` is the number of documents before that offset."""
    rest = text[start:].removesuffix("\n") + "\n"
    # A line that is left out becomes an empty string, and a comment for the parser, so that line numbers hold.
    lines = [""] * text.count("\n", 0, start)
    lines += ["" if _HELM_PROGRESS.fullmatch(line) else line.removeprefix(_BOM) for line in _LINE.findall(rest)]
    parsed = "".join(line or "#\n" for line in lines)
    try:
        outlines = load_yaml(parsed, source, foreign=True, levels=3)
    except YamlError as error:
        raise Problem(f"{error}\nin {_title_at(lines[: error.line], earlier)}") from None
    starts = [0, *(outline.start for outline in outlines[1:]), len(lines)]
    documents = []
    for index, outline in enumerate(outlines):
        # What comes before the first document is only comments and empty ones.
        own, value = "".join(lines[starts[index] : starts[index + 1]]), outline.value
        if _is_list(value) or (isinstance(value, dict) and schemas.kind_of(value) in schemas.CHANGED):
            value = load_yaml(own, f"{source}, document {earlier + index + 1}", foreign=True)[0].value
        documents.append(_Document(value, outline.line(), own))
    return documents


def _title_at(lines: list[str], earlier: int) -> str:
    """The title of the document in which these lines end, for text that cannot be parsed."""
    parts = re.split(r"(?m)^---(?:\s.*)?$", "".join(lines))
    number = earlier + sum(bool(re.search(r"(?m)^\s*[^#\s]", part)) for part in parts)
    kind, name = (re.search(rf"(?m)^{key}: *(\S+)", parts[-1]) for key in ("kind", " +name"))
    return _title(number, kind and kind[1], name and name[1])


def _is_list(value: Any) -> bool:
    """kubectl takes whatever has `items` for a list, and applies the items in its place."""
    return isinstance(value, dict) and "items" in value


def _objects_in(value: Any) -> Iterator[Any]:
    """The value itself, or the items of a list. Those of a typed list, such as a RoleList, need not name their kind."""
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


def _check(obj: Any, where: str, number: int) -> None:
    try:
        msgspec.convert(json.loads(json.dumps(obj)), schemas.shape_of(obj))
    except msgspec.ValidationError as error:
        meta = obj.get("metadata") if isinstance(obj, dict) else None
        title = _title(number, isinstance(obj, dict) and obj.get("kind"), isinstance(meta, dict) and meta.get("name"))
        raise Problem(f"{where}: {title}: {str(error).replace('`$.', '`').replace('`object`', 'a mapping')}") from None


def _title(number: int, kind: object, name: object) -> str:
    return f"document {number} ({kind or 'no kind'} {name or 'with no name'})"
