"""Reads a config from text or from files, and writes it back as text.

The commands call `read_config`, which merges a user's files into one config. The renderer stores the result with
`dump_config`, and the processes read that ConfigMap with `parse_config`.
"""

from pathlib import Path
from typing import Any, NamedTuple

from nsgate.core.base.errors import Problem
from nsgate.core.base.files import read_bytes
from nsgate.core.base.yamlio import Document, Json, Location, dump_yaml, load_yaml
from nsgate.core.model import metacontroller
from nsgate.core.model.config import Config
from nsgate.core.model.validation import Origin, describe, origin_in, validate

MAX_BYTES = 256 << 10
_MAX_MANIFEST_BYTES = 16 * MAX_BYTES
_SUFFIXES = (".yaml", ".yml", ".json")
_LISTS = ("scopes", "decorators", "controllers")  # these lists are concatenated across files
_SECTIONS = ("settings", "clusters")  # these mappings are merged, and files that give the same key must agree


def read_config(*paths: str) -> Config:
    """Reads one config from files and directories. "-" is standard input.

    Unlike text from a ConfigMap, a file may name the files beside it that hold its decorators' manifests.
    """
    files: dict[Path, str] = {}  # by the resolved path, so that a file which is named twice is read once
    for path in paths:
        for file in _config_files(path):
            files[Path(file).resolve()] = file

    merger = _Merger()
    for file in files.values():
        name = "stdin" if file == "-" else file
        document = load_document(read_bytes(file, MAX_BYTES), name)
        merger.add(_File(name, document, Path(file).parent))

    config = validate(Config, merger.value, merger.origin)
    _refuse_impossible_selectors(config, merger.origin)
    config._skipped = merger.skipped
    return config


def parse_config(text: str, source: str) -> Config:
    """Reads a config from text, such as a ConfigMap's. `source` names the text in errors."""
    document = load_document(text, source)
    return validate(Config, document.value, origin_in(document, source))


def load_document(text: str | bytes, source: str) -> Document:
    """Parses text that must hold exactly one YAML document."""
    if len(text) > MAX_BYTES:
        raise Problem(f"{source}: larger than the limit of {MAX_BYTES >> 10} KiB")
    documents = load_yaml(text, source)
    if not documents:
        raise Problem(f'{source}: is empty; a config starts with "version: 1" and lists "scopes"')
    if len(documents) > 1:
        raise Problem(f"{source}:{documents[1].line()}: a second YAML document starts here; a config is one")
    return documents[0]


def dump_config(config: Config) -> str:
    """The config as YAML. Configs that mean the same get the same text."""
    return dump_yaml(config.model_dump(mode="json", by_alias=True, exclude_defaults=True))


def json_schema() -> Json:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Config.model_json_schema()}


def _refuse_impossible_selectors(config: Config, origin: Origin) -> None:
    """Refuses a selector that contradicts itself. Only files are checked, as a stored config must stay readable."""
    for index, scope in enumerate(config.scopes):
        if mistake := scope.namespaces.selector_mistake():
            raise Problem(describe(origin, ("scopes", index, "namespaces", "selector"), mistake))


def _config_files(path: str) -> list[str]:
    """The path itself, or for a directory the files directly in it, without hidden ones and Kubernetes manifests."""
    if path == "-" or not Path(path).is_dir():
        return [path]
    candidates = [str(file) for file in Path(path).glob("[!.]*") if file.suffix.lower() in _SUFFIXES]
    files = sorted(file for file in candidates if not _is_manifest_or_schema(file))
    if not files:
        raise Problem(f"{path}: holds no config; name each file .yaml, .yml or .json")
    return files


def _is_manifest_or_schema(path: str) -> bool:
    documents = load_yaml(read_bytes(path, _MAX_MANIFEST_BYTES), path, levels=1)
    mappings = [document.value for document in documents if isinstance(document.value, dict)]
    return any("apiVersion" in mapping or "$schema" in mapping for mapping in mappings)


class _File(NamedTuple):
    name: str  # for errors
    document: Document
    folder: Path


class _Merger:
    """Merges config files into one unvalidated `value`, and remembers which file each part came from.

    A value of the wrong type is kept as it is, so that validation reports it.
    """

    def __init__(self) -> None:
        self.value: Json = {}
        self.skipped: list[str] = []  # notes on unused objects in the decorators' files
        # For each location in `value`, down to two levels: the file, and the location in that file.
        self._origins: dict[Location, tuple[_File, Location]] = {}

    def origin(self, at: Location) -> tuple[str, int, Location]:
        """The file, the line and the location in that file from which a part of the merged value came."""
        known = at[:2]
        while known not in self._origins:
            known = known[:-1]
        file, start = self._origins[known]
        location = start + at[len(known) :]
        return file.name, file.document.line(location), location

    def add(self, file: _File) -> None:
        self._origins.setdefault((), (file, ()))
        content = file.document.value
        if not isinstance(content, dict) or "version" not in content:
            validate(Config, content, origin_in(file.document, file.name))  # raises, with all that is wrong
        for key, given in content.items():
            if key in _LISTS and self._can_join(key, given, list):
                self._extend(key, given, file)
            elif key in _SECTIONS and self._can_join(key, given, dict):
                for name, setting in given.items():
                    self._set(self.value[key], (key, name), setting, file)
            else:
                self._set(self.value, (key,), given, file)
            self._origins.setdefault((key,), (file, (key,)))

    def _can_join(self, key: str, given: Any, container: type) -> bool:
        """Whether this file's value and the merged one are both of type `container`. Creates the latter if absent."""
        if not isinstance(given, container):
            return False
        merged = self.value.setdefault(key, container())
        return isinstance(merged, container)

    def _extend(self, key: str, entries: list[Any], file: _File) -> None:
        merged = self.value[key]
        for index, given in enumerate(entries):
            expanded = self._expand_decorator(given, file.folder) if key == "decorators" else [given]
            for entry in expanded:
                self._origins[key, len(merged)] = file, (key, index)
                merged.append(entry)

    def _set(self, mapping: Json, at: Location, given: Any, file: _File) -> None:
        """Sets a key that several files may give, as long as they agree."""
        earlier = mapping.setdefault(str(at[-1]), given)
        if str(earlier) != str(given):
            other_file, other_line, _ = self.origin(at)
            here = f"{file.name}:{file.document.line(at)}"
            key = ".".join(map(str, at))
            raise Problem(f"{here}: {key}: differs from that at {other_file}:{other_line}; keep one")
        self._origins.setdefault(at, (file, at))

    def _expand_decorator(self, entry: Any, folder: Path) -> list[Any]:
        """Replaces a decorator whose `controller` names a file by one decorator for each controller in that file."""
        if not (isinstance(entry, dict) and isinstance(entry.get("controller"), str)):
            return [entry]
        path = str(folder / entry["controller"])
        decorators = []
        unused = []
        for document in load_yaml(read_bytes(path, _MAX_MANIFEST_BYTES), path):
            obj = document.value if isinstance(document.value, dict) else {}
            if obj.get("kind") in metacontroller.KINDS:
                manifest = validate(metacontroller.Manifest, obj, origin_in(document, path))
                decorators.append({**entry, "controller": manifest.raw})
            else:
                unused.append(_title(obj, document))
        if not decorators:
            raise Problem(f"{path}: holds no DecoratorController or CompositeController")
        if unused:
            self.skipped.append(f"{path}: skipped {', '.join(unused)}; apply such objects yourself")
        return decorators


def _title(obj: Json, document: Document) -> str:
    """Names an object for a message by its kind and name, as far as it has those."""
    kind = obj.get("kind", "the document")
    meta = obj.get("metadata")
    if isinstance(meta, dict) and meta.get("name"):
        return f"{kind} {meta['name']}"
    return f"{kind} on line {document.line()}"
