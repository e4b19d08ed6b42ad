"""Reading YAML with its line numbers and within limits, and writing it so that kubectl reads the same."""

import base64
import re
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import yaml

from nsgate.core.base.errors import Problem, quote

Json = dict[str, Any]
Location = tuple[str | int, ...]

MAX_DEPTH = 100
MAX_VALUES = 200_000  # with aliases expanded

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_RETYPED = re.compile(
    r"y|n|yes|no|on|off|true|false|[-+]?(0x[0-9a-f_]+|0o[0-7_]+|0b[01_]+|\.inf|\.nan"
    r"|([0-9][0-9_]*(\.[0-9_]*)?|\.[0-9]+)(e[-+]?[0-9]+)?)",
    re.IGNORECASE,
)
# kubectl drops every underscore from what starts like a number, and then tries to read it as one.
_NUMBER = re.compile(
    r"[-+]?(0x[0-9a-f]+|0o[0-7]+|0b[-+]?[01]+|([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?)", re.IGNORECASE
)
_BOOLEANS = {
    **dict.fromkeys(("y", "yes", "on", "true"), True),
    **dict.fromkeys(("n", "no", "off", "false"), False),
}
_TAG = "tag:yaml.org,2002:"
_TYPING_TAGS = tuple(_TAG + name for name in ("int", "float", "bool", "null"))
_STANDARD_TAGS = (*_TYPING_TAGS, *(_TAG + name for name in ("str", "map", "seq", "merge")))
_QUOTE_IT = 'put a value that starts with "*" or "!" in quotes'
# Each is searched in the parser's complaint, followed by the lines around it.
_HINTS = {
    r"\A.*\b(alias|tag)\b": _QUOTE_IT,
    r"\A.*nesting": f"the limit is {MAX_DEPTH} levels",
    "\t": "indent with spaces, not tabs",
    "\xa0": "there is a no-break space nearby; retype it as a plain one",
    "\n```": "remove the ``` lines around it",
}


class YamlError(Problem):
    def __init__(self, source: str, line: int, message: str) -> None:
        super().__init__(f"{source}:{line}: {message}")
        self.line = line


class Ambiguous(str):
    """Bare text such as yes or 1.10, which kubectl would read as another value."""


class _NeedsAllLevels(Exception):
    """An alias or a merge needs a value that lies below the levels that were read."""


@dataclass
class Document:
    value: Any = None
    lines: dict[Location, int] = field(default_factory=dict)
    start: int = 0  # the lines before it

    def line(self, location: Location = ()) -> int:
        """The line of a value, or of the nearest thing around it."""
        while location and location not in self.lines:
            location = location[:-1]
        return self.lines.get(location, 1)


@dataclass
class _Open:
    """A list or mapping whose end has not been read yet."""

    value: Any
    location: Location
    anchor: str | None
    values_before: int
    key: str | None = None
    key_merges: bool = False  # whether `key` is YAML's merge key, and not the text "<<"
    merged: Json = field(default_factory=dict)


class _Builder:
    """Builds a document from parser events, without recursion, so that limits hold before memory is spent."""

    def __init__(self, source: str, typed: bool, foreign: bool, levels: int, start: int) -> None:
        self.document = Document(start=start)
        self._source, self._typed, self._foreign, self._levels = source, typed, foreign, levels
        self._skipping = 0
        self._open: list[_Open] = []
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._skipped_anchors: set[str] = set()
        self._values = self._line = 0

    def take(self, event: Any) -> None:
        is_too_deep = len(self._open) == self._levels and isinstance(event, yaml.CollectionStartEvent)
        if is_too_deep and not self._skipping and any(parent.key_merges for parent in self._open):
            raise _NeedsAllLevels
        if self._skipping or is_too_deep:
            self._skip(event)
            return
        self._line = event.start_mark.line + 1
        if isinstance(event, yaml.CollectionEndEvent):
            done = self._open.pop()
            value = {**done.merged, **done.value} if done.merged else done.value
            self._store(value, done.anchor, self._values - done.values_before)
            return
        if getattr(event, "tag", None) not in (None, *_STANDARD_TAGS) and not self._foreign:
            raise self._problem(f"{quote(event.tag)} is read as a YAML tag; {_QUOTE_IT}")
        parent = self._open[-1] if self._open else None
        if parent and isinstance(parent.value, dict) and parent.key is None:
            self._key(parent, event)
            return
        location: Location = ()
        if parent:
            location = (*parent.location, len(parent.value) if parent.key is None else parent.key)
        self.document.lines.setdefault(location, self._line)
        if isinstance(event, yaml.AliasEvent):
            value, size = self._resolve(str(event.anchor))
            self._count(size)
            # Foreign documents are edited, and an edit of one place must not show in the other.
            self._store(deepcopy(value) if self._foreign else value, None, size)
        elif isinstance(event, yaml.ScalarEvent):
            self._count(1)
            self._store(self._scalar(event), event.anchor, 1)
        elif len(self._open) == MAX_DEPTH:
            raise self._problem(f"nested deeper than the limit of {MAX_DEPTH} levels")
        else:
            empty: Any = {} if isinstance(event, yaml.MappingStartEvent) else []
            self._open.append(_Open(empty, location, event.anchor, self._values))
            self._count(1)

    def _resolve(self, anchor: str) -> tuple[Any, int]:
        """The value that an alias stands for, and how many values that holds."""
        if anchor in self._skipped_anchors:
            raise _NeedsAllLevels
        if anchor not in self._anchors:
            raise self._problem(f"{quote(f'*{anchor}')} is read as a YAML alias; {_QUOTE_IT}")
        return self._anchors[anchor]

    def _scalar(self, event: Any) -> Any:
        if event.tag == _TAG + "binary":
            try:
                return base64.b64decode(event.value).decode(errors="replace")
            except ValueError:
                raise self._problem("the text after !!binary is not base64; correct it") from None
        is_bare = not event.style and not event.tag
        if not self._typed or not (is_bare or event.tag in _TYPING_TAGS):
            return event.value
        value = _typed_as_kubectl(event.value) if self._foreign else _typed(event.value)
        if event.tag and type(value) is str:
            raise self._problem(f"{quote(value)} is not a !!{event.tag.removeprefix(_TAG)}; remove that tag")
        return value

    def _skip(self, event: Any) -> None:
        if isinstance(event, yaml.CollectionEndEvent):
            self._skipping -= 1
            if not self._skipping:
                self._store(None, None, 0)
            return
        if not self._skipping:  # an open list or mapping loses a part, so an alias to it would too
            self._skipped_anchors.update(parent.anchor for parent in self._open if parent.anchor)
        self._skipping += isinstance(event, yaml.CollectionStartEvent)
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self._skipped_anchors.add(event.anchor)

    def _key(self, parent: _Open, event: Any) -> None:
        key = self._key_text(event)
        location = (*parent.location, key)
        if key in parent.value and not self._foreign:
            first = self.document.lines[location]
            raise self._problem(f"the key {quote(key)} is already on line {first}; keep one")
        parent.key = key
        parent.key_merges = _is_merge_key(event)
        self.document.lines[location] = self._line

    def _key_text(self, event: Any) -> str:
        if isinstance(event, yaml.AliasEvent):
            value, _ = self._resolve(str(event.anchor))
            if isinstance(value, str | int):
                return value if isinstance(value, str) else str(value).lower()
        if not isinstance(event, yaml.ScalarEvent):
            raise self._problem("a key must be plain text")
        if event.anchor:
            self._anchors[event.anchor] = self._scalar(event), 1
        text = str(event.value)
        is_bare = not event.style and not event.tag
        # kubectl turns the bare key `on` into "true", so such a key is written bare again.
        return Ambiguous(text) if self._foreign and is_bare and _may_be_retyped(text) else text

    def _store(self, value: Any, anchor: str | None, size: int) -> None:
        if anchor:
            self._anchors[anchor] = value, size
        if not self._open:
            self.document.value = value
            return
        parent = self._open[-1]
        if parent.key is None:
            parent.value.append(value)
        elif parent.key_merges:
            self._merge(parent, value if isinstance(value, list) else [value])
        else:
            parent.value[parent.key] = value
        parent.key, parent.key_merges = None, False

    def _merge(self, parent: _Open, mappings: list[Any]) -> None:
        """Of several mappings the first wins. For kubectl they also replace the keys that came before the merge."""
        merged: Json = {}
        for mapping in mappings:
            if not isinstance(mapping, dict):
                raise self._problem('"<<" merges mappings only')
            merged = {**mapping, **merged}
        if self._foreign:
            parent.value.update(merged)
        else:
            parent.merged = {**merged, **parent.merged}

    def _count(self, values: int) -> None:
        self._values += values
        if self._values > (limit := MAX_VALUES * (10 if self._foreign else 1)):
            raise self._problem(f"more than the limit of {limit:,} values, counting aliases")

    def _problem(self, message: str) -> Problem:
        return YamlError(self._source, self._line, message)


def as_boolean(value: Any) -> Any:
    """A bare word that kubectl reads as one, such as True or no. Anything else is returned as it is."""
    return _BOOLEANS.get(value.lower(), value) if isinstance(value, Ambiguous) else value


def _is_merge_key(event: Any) -> bool:
    if not isinstance(event, yaml.ScalarEvent) or event.value != "<<":
        return False
    return event.tag == _TAG + "merge" or not (event.tag or event.style)


def _may_be_retyped(text: str) -> bool:
    """Whether kubectl may read the text as a number or a boolean when it stands bare."""
    is_number = not text.startswith("_") and _NUMBER.fullmatch(text.replace("_", ""))
    return bool(is_number or _RETYPED.fullmatch(text))


def _typed_as_kubectl(text: str) -> Any:
    """A bare scalar of another project's manifest. A number in an unusual spelling keeps that spelling."""
    word = text.lower()
    if word in _BOOLEANS:
        return _BOOLEANS[word] if text in (word, word.title(), word.upper()) else text
    value = _typed(text)
    return Ambiguous(text) if isinstance(value, str) and _may_be_retyped(text) else value


def _typed(text: str) -> Any:
    if text in ("", "~", "null", "Null", "NULL"):
        return None
    if text in ("true", "false"):
        return text == "true"
    if _INTEGER.fullmatch(text):
        return int(text)
    return Ambiguous(text) if len(text) < 64 and _RETYPED.fullmatch(text) else text


def load_yaml(
    text: str | bytes, source: str, *, typed: bool = True, foreign: bool = False, levels: int = -1
) -> list[Document]:
    """The documents that are not empty. Without `typed`, every scalar stays text.

    `foreign` text, another project's manifests, is read as kubectl reads it: a repeated key takes its last value, and
    an unknown tag is ignored. Lists and mappings below so many `levels` are read as None, unless an alias or a merge
    needs one.
    """
    data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    documents = []
    try:
        for event in yaml.parse(data, Loader=yaml.CSafeLoader):
            if isinstance(event, yaml.DocumentStartEvent):
                builder = _Builder(source, typed, foreign, levels, event.start_mark.line if event.start_mark else 0)
                documents.append(builder.document)
            elif isinstance(event, yaml.NodeEvent | yaml.CollectionEndEvent):
                builder.take(event)
    except _NeedsAllLevels:
        return load_yaml(text, source, typed=typed, foreign=foreign)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        near = b"\n".join(data.split(b"\n")[max(line - 1, 0) : line + 1]).decode(errors="replace")
        clues = f"{error.context} {error.problem}\n{near}"
        hint = next((f"; {fix}" for pattern, fix in _HINTS.items() if re.search(pattern, clues)), "")
        raise YamlError(source, line + 1, f"not valid YAML: {error.problem}{hint}") from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position)
        raise YamlError(source, line + 1, f"not valid YAML: {error.reason}; save it as plain UTF-8") from None
    return [document for document in documents if document.value not in (None, "")]


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # PyYAML leaves n and 1e3 bare, which kubectl reads as false and 1000.
        style = "|" if "\n" in data else "'" if _may_be_retyped(data) else None
        return self.represent_scalar("tag:yaml.org,2002:str", str(data), style)


class _BareDumper(_Dumper):
    def represent_bare(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar(self.resolve(yaml.ScalarNode, data, (True, False)), str(data))  # type: ignore[no-untyped-call]


_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_representer(Ambiguous, _Dumper.represent_str)
_BareDumper.add_representer(Ambiguous, _BareDumper.represent_bare)


def dump_yaml(*documents: Any, foreign: bool = False) -> str:
    """In `foreign` documents, what was read bare, such as 0644, is written bare."""
    return yaml.dump_all(documents, Dumper=_BareDumper if foreign else _Dumper, sort_keys=False, width=1 << 20)
