"""Config text to models and back. Several files merge into one config."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nsgate.core.base.errors import Problem
from nsgate.core.base.files import read_bytes
from nsgate.core.base.yamlio import Document, Json, Location, dump_yaml, load_yaml
from nsgate.core.model import metacontroller as manifests
from nsgate.core.model.config import Config
from nsgate.core.model.validation import Origin, describe, origin_in, validate

MAX_BYTES = 256 << 10
_SUFFIXES = (".yaml", ".yml", ".json")
_LISTS, _SECTIONS = ("scopes", "decorators", "controllers"), ("settings", "clusters")


@dataclass
class _Merged:
    value: Json = field(default_factory=dict)
    places: dict[Location, tuple[str, Document, Location]] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)

    def origin(self, at: Location) -> tuple[str, int, Location]:
        known = next(at[:size] for size in (2, 1, 0) if at[:size] in self.places)
        source, document, start = self.places[known]
        return source, document.line(there := start + at[len(known) :]), there

    def add(self, source: str, document: Document, folder: Path) -> None:
        self.places.setdefault((), (source, document, ()))
        if not isinstance(document.value, dict) or "version" not in document.value:
            validate(Config, document.value, origin_in(document, source))
        for key, given in document.value.items():
            if key in _LISTS and isinstance(given, list) and isinstance(self.value.setdefault(key, []), list):
                for index, entry in enumerate(given):
                    for each in self._decorators(entry, folder) if key == "decorators" else [entry]:
                        self.places[key, len(self.value[key])] = source, document, (key, index)
                        self.value[key].append(each)
            elif key in _SECTIONS and isinstance(given, dict) and isinstance(self.value.setdefault(key, {}), dict):
                for name, each in given.items():
                    self._set(self.value[key], (key, name), each, source, document)
            else:
                self._set(self.value, (key,), given, source, document)
            self.places.setdefault((key,), (source, document, (key,)))

    def _set(self, holder: Json, at: Location, given: Any, source: str, document: Document) -> None:
        if str(holder.setdefault(str(at[-1]), given)) != str(given):
            other, line, _ = self.origin(at)
            name = ".".join(map(str, at))
            raise Problem(f"{source}:{document.line(at)}: {name}: differs from that at {other}:{line}; keep one")
        self.places.setdefault(at, (source, document, at))

    def _decorators(self, entry: Any, folder: Path) -> list[Any]:
        """An entry that names a file stands for each controller in it."""
        if not (isinstance(entry, dict) and isinstance(entry.get("controller"), str)):
            return [entry]
        path, found, others = str(folder / entry["controller"]), [], []
        for document in load_yaml(read_bytes(path, 16 * MAX_BYTES), path):
            value = document.value if isinstance(document.value, dict) else {}
            if value.get("kind") in manifests.KINDS:
                found.append(
                    {**entry, "controller": validate(manifests.Manifest, value, origin_in(document, path)).raw}
                )
            else:
                name = meta.get("name") if isinstance(meta := value.get("metadata"), dict) else None
                others.append(f"{value.get('kind', 'the document')} {name or f'on line {document.line()}'}")
        if not found:
            raise Problem(f"{path}: holds no DecoratorController or CompositeController")
        self.skipped += [f"{path}: skipped {', '.join(others)}; apply such objects yourself"] if others else []
        return found


def read_config(*paths: str) -> Config:
    """From files and directories. Unlike text from a ConfigMap, a file may refer to decorators' manifests beside it."""
    merged = _Merged()
    for path in {Path(file).resolve(): file for each in paths for file in _files(each)}.values():
        source = "stdin" if path == "-" else path
        merged.add(source, load_document(read_bytes(path, MAX_BYTES), source), Path(path).parent)
    config = validate(Config, merged.value, merged.origin)
    _refuse_impossible_selectors(config, merged.origin)
    config._skipped = merged.skipped
    return config


def _refuse_impossible_selectors(config: Config, origin: Origin) -> None:
    """Only a file is refused for this. A config that is stored in a cluster must keep opening."""
    for index, scope in enumerate(config.scopes):
        if mistake := scope.namespaces.selector_mistake():
            raise Problem(describe(origin, ("scopes", index, "namespaces", "selector"), mistake))


def _files(path: str) -> list[str]:
    """Of a directory, those directly in it, less hidden ones and Kubernetes manifests."""
    if path == "-" or not Path(path).is_dir():
        return [path]
    named = (each for each in Path(path).glob("[!.]*") if each.suffix.lower() in _SUFFIXES)
    if not (found := sorted(str(each) for each in named if not _is_manifest(str(each)))):
        raise Problem(f"{path}: holds no config; name each file .yaml, .yml or .json")
    return found


def _is_manifest(path: str) -> bool:
    documents = load_yaml(read_bytes(path, 16 * MAX_BYTES), path, levels=1)
    return any(isinstance(each.value, dict) and each.value.keys() & {"apiVersion", "$schema"} for each in documents)


def parse_config(text: str, source: str) -> Config:
    document = load_document(text, source)
    return validate(Config, document.value, origin_in(document, source))


def load_document(text: str | bytes, source: str) -> Document:
    if len(text) > MAX_BYTES:
        raise Problem(f"{source}: larger than the limit of {MAX_BYTES >> 10} KiB")
    documents = load_yaml(text, source)
    if not documents:
        raise Problem(f'{source}: is empty; a config starts with "version: 1" and lists "scopes"')
    if len(documents) > 1:
        raise Problem(f"{source}:{documents[1].line()}: a second YAML document starts here; a config is one")
    return documents[0]


def dump_config(config: Config) -> str:
    """One spelling for configs that mean the same."""
    return dump_yaml(config.model_dump(mode="json", by_alias=True, exclude_defaults=True))


def json_schema() -> Json:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Config.model_json_schema()}
