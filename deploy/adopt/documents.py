"""An operator's manifests, as text. A document that is not changed is written back as it came."""

import json
import re
from collections.abc import Iterable, Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any

import msgspec

from nsgate.core.base.errors import Problem
from nsgate.core.base.files import read_bytes
from nsgate.core.base.yamlio import Json, YamlError, dump_yaml, load_yaml
from nsgate.deploy.adopt import shapes

MAX_BYTES = 64 << 20
_LINE = re.compile(r"[^\n\r\x85\u2028\u2029]*(?:[\n\r\x85\u2028\u2029]|\Z)")  # as YAML counts them


class Manifest:
    """Of the kinds that adoption does not change, `obj` holds only the top levels."""

    def __init__(self, obj: Json, text: str = "") -> None:
        self.obj, self._text, self._read = obj, text, deepcopy(obj)
        self.followers: list[Manifest] = []  # new ones, which are written after it

    @property
    def kind(self) -> str:
        return shapes.kind_of(self.obj)

    @property
    def name(self) -> str:
        return str(self.obj["metadata"].get("name", ""))

    @property
    def namespace(self) -> str | None:
        return self.obj["metadata"].get("namespace") or None

    @property
    def labels(self) -> Json:
        return self.obj["metadata"].get("labels") or {}

    @property
    def annotations(self) -> Json:
        return self.obj["metadata"].get("annotations") or {}

    def annotate(self, key: str, value: str) -> None:
        self.obj["metadata"]["annotations"] = {**self.annotations, key: value}

    def whole(self) -> Json:
        """Reads every level into `obj`, which can then be changed, and returns it."""
        if self._text and self.obj == self._read:
            self.obj = load_yaml(self._text, f"{self.kind} {self.name}", foreign=True)[0].value
            self._read = deepcopy(self.obj)
        return self.obj

    def text(self) -> str:
        own = self._text if self._text and self.obj == self._read else dump_yaml(self.obj, foreign=True)
        own = own if re.match(r"---\s|%", own) else f"---\n{own}"
        return own.removesuffix("\n") + "\n" + "".join(each.text() for each in self.followers)


def read_manifests(paths: Iterable[str]) -> list[Manifest]:
    files = (each for path in paths for each in (sorted(Path(path).iterdir()) if Path(path).is_dir() else [path]))
    named = (str(each) for each in files if isinstance(each, str) or each.suffix in (".yaml", ".yml", ".json"))
    if not (found := [manifest for path in named for manifest in _read(path)]):
        raise Problem("there are no manifests in the input; if a command is to print them, see that it succeeds")
    return found


def _read(path: str) -> Iterator[Manifest]:
    data, source = read_bytes(path, MAX_BYTES), "stdin" if path == "-" else path
    try:
        text = data.decode(json.detect_encoding(data)).replace("\r\n", "\n")
        documents = load_yaml(text, source, foreign=True, levels=3)
    except UnicodeError:
        raise Problem(f"{source}: is not text in UTF-8 or UTF-16") from None
    except YamlError as error:
        before = re.split(r"(?m)^---(?:\s.*)?$", "".join(_LINE.findall(text)[: error.line]))
        number = sum(bool(re.search(r"(?m)^\s*[^#\s]", each)) for each in before)
        kind, name = (re.search(rf"(?m)^{key}: *(\S+)", before[-1]) for key in ("kind", " +name"))
        raise Problem(f"{error}\nin {_title(number, kind and kind[1], name and name[1])}") from None
    lines = _LINE.findall(text)
    starts = [0, *(each.start for each in documents[1:]), len(lines)]
    for index, document in enumerate(documents):
        # What comes before the first document is only comments and empty ones.
        own, obj = "".join(lines[starts[index] : starts[index + 1]]), document.value
        listing = isinstance(obj, dict) and str(obj.get("kind")).endswith("List") and "items" in obj
        if listing or (isinstance(obj, dict) and shapes.kind_of(obj) in shapes.CHANGED):
            obj = load_yaml(own, f"{source}, document {index + 1}", foreign=True)[0].value
        items = obj["items"] or [] if listing and isinstance(obj["items"], list | None) else None
        for each in [obj] if items is None else items:
            _check(each, f"{source}:{document.line()}", index + 1)
            yield Manifest(each, own if items is None else "")


def _check(obj: Any, where: str, number: int) -> None:
    try:
        msgspec.convert(json.loads(json.dumps(obj)), shapes.shape_of(obj))
    except msgspec.ValidationError as error:
        meta = obj.get("metadata") if isinstance(obj, dict) else None
        title = _title(number, isinstance(obj, dict) and obj.get("kind"), isinstance(meta, dict) and meta.get("name"))
        raise Problem(f"{where}: {title}: {str(error).replace('`$.', '`').replace('`object`', 'a mapping')}") from None


def _title(number: int, kind: object, name: object) -> str:
    return f"document {number} ({kind or 'no kind'} {name or 'with no name'})"
