"""Building one YAML document from the events of PyYAML's parser, for `load_yaml` in yamlio.py.

PyYAML's own loader is not used: it keeps no line numbers, silently accepts a repeated key, types scalars differently
from kubectl, and recurses with no limit. The builder keeps a stack of the lists and mappings that are open, and
checks the limits before any memory is spent.
"""

import base64
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yaml_scalars import Ambiguous, may_be_retyped, read_foreign_scalar, read_own_scalar

Location = tuple[str | int, ...]  # the keys and indexes that lead to a value

MAX_DEPTH = 100
MAX_VALUES = 200_000  # in one document, with aliases expanded
_MAX_FOREIGN_VALUES = 10 * MAX_VALUES
QUOTE_IT = 'put a value that starts with "*" or "!" in quotes'

_TAG_PREFIX = "tag:yaml.org,2002:"
_TYPING_TAGS = tuple(_TAG_PREFIX + name for name in ("int", "float", "bool", "null"))
_OTHER_TAGS = tuple(_TAG_PREFIX + name for name in ("str", "map", "seq", "merge"))
_ALLOWED_TAGS = (None, *_TYPING_TAGS, *_OTHER_TAGS)


class YamlError(Problem):
    """A mistake in YAML text, with the name of the text's source and the line."""

    def __init__(self, source: str, line: int, message: str) -> None:
        super().__init__(f"{source}:{line}: {message}")
        self.line = line


class NeedsAllLevels(Exception):
    """An alias or a merge needs a value that lies below the levels that were read."""


@dataclass
class Document:
    """One YAML document, and the line number of each of its values."""

    value: Any = None
    lines: dict[Location, int] = field(default_factory=dict)
    start: int = 0  # how many lines of the text come before this document

    def line(self, location: Location = ()) -> int:
        """Returns the line of a value, or if there is no such value, of the nearest list or mapping around it."""
        while location and location not in self.lines:
            location = location[:-1]
        return self.lines.get(location, 1)


class ReadOptions(NamedTuple):
    """How to read a text. `load_yaml` explains the fields."""

    source: str
    typed: bool
    foreign: bool
    levels: int


class _Anchored(NamedTuple):
    """A value that has an anchor (&name), so that an alias (*name) can repeat it."""

    value: Any
    size: int  # how many values it holds, itself included


@dataclass
class _OpenCollection:
    """A list or a mapping whose end has not been read yet."""

    value: Any
    location: Location
    anchor: str | None
    values_before: int  # how many values the document had when this collection began
    key: str | None = None  # in a mapping, the key whose value comes next
    key_merges: bool = False  # whether `key` is YAML's merge key, and not the text "<<"
    merged: dict[str, Any] = field(default_factory=dict)  # what merge keys have brought in


class DocumentBuilder:
    """Takes the parser's events for one document, and fills `document`."""

    def __init__(self, options: ReadOptions, start: int) -> None:
        self.document = Document(start=start)
        self._options = options
        self._max_values = _MAX_FOREIGN_VALUES if options.foreign else MAX_VALUES
        self._open: list[_OpenCollection] = []
        self._anchors: dict[str, _Anchored] = {}
        self._skipped_depth = 0  # how many collections are open below the levels that are read
        self._skipped_anchors: set[str] = set()
        self._value_count = 0
        self._line = 0

    def take(self, event: Any) -> None:
        """Handles a scalar, an alias, or the start or the end of a collection."""
        is_below_levels = len(self._open) == self._options.levels and isinstance(event, yaml.CollectionStartEvent)
        if self._skipped_depth or is_below_levels:
            self._skip(event)
            return
        self._line = event.start_mark.line + 1
        if isinstance(event, yaml.CollectionEndEvent):
            self._close_collection()
            return
        if not self._options.foreign and getattr(event, "tag", None) not in _ALLOWED_TAGS:
            raise self._problem(f"{quote(event.tag)} is read as a YAML tag; {QUOTE_IT}")
        parent = self._open[-1] if self._open else None
        if parent and isinstance(parent.value, dict) and parent.key is None:
            self._take_key(parent, event)
        else:
            self._take_value(parent, event)

    def _take_key(self, parent: _OpenCollection, event: Any) -> None:
        key = self._key_text(event)
        location = (*parent.location, key)
        if key in parent.value and not self._options.foreign:
            first_line = self.document.lines[location]
            raise self._problem(f"the key {quote(key)} is already on line {first_line}; keep one")
        parent.key = key
        parent.key_merges = _is_merge_key(event)
        self.document.lines[location] = self._line

    def _take_value(self, parent: _OpenCollection | None, event: Any) -> None:
        location: Location = ()
        if parent:
            key_or_index = len(parent.value) if parent.key is None else parent.key
            location = (*parent.location, key_or_index)
        self.document.lines.setdefault(location, self._line)
        if isinstance(event, yaml.AliasEvent):
            value, size = self._resolve_alias(str(event.anchor))
            self._count_values(size)
            if self._options.foreign:  # Such documents are edited, and an edit of one place must not show in another.
                value = deepcopy(value)
            self._store(value, None, size)
        elif isinstance(event, yaml.ScalarEvent):
            self._count_values(1)
            self._store(self._scalar_value(event), event.anchor, 1)
        elif len(self._open) == MAX_DEPTH:
            raise self._problem(f"nested deeper than the limit of {MAX_DEPTH} levels")
        else:
            empty: Any = {} if isinstance(event, yaml.MappingStartEvent) else []
            self._open.append(_OpenCollection(empty, location, event.anchor, self._value_count))
            self._count_values(1)

    def _close_collection(self) -> None:
        closed = self._open.pop()
        value = {**closed.merged, **closed.value} if closed.merged else closed.value
        self._store(value, closed.anchor, self._value_count - closed.values_before)

    def _skip(self, event: Any) -> None:
        """Passes over an event below the levels that are read. The outermost skipped collection becomes None."""
        if isinstance(event, yaml.CollectionEndEvent):
            self._skipped_depth -= 1
            if not self._skipped_depth:
                self._store(None, None, 0)
            return
        if not self._skipped_depth:
            if any(parent.key_merges for parent in self._open):
                raise NeedsAllLevels
            # Every open collection now lacks the skipped part, so an alias to one of them needs all levels.
            self._skipped_anchors.update(parent.anchor for parent in self._open if parent.anchor)
        if isinstance(event, yaml.CollectionStartEvent):
            self._skipped_depth += 1
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self._skipped_anchors.add(event.anchor)

    def _resolve_alias(self, anchor: str) -> _Anchored:
        if anchor in self._skipped_anchors:
            raise NeedsAllLevels
        if anchor not in self._anchors:
            raise self._problem(f"{quote('*' + anchor)} is read as a YAML alias; {QUOTE_IT}")
        return self._anchors[anchor]

    def _scalar_value(self, event: Any) -> Any:
        if event.tag == _TAG_PREFIX + "binary":
            try:
                return base64.b64decode(event.value).decode(errors="replace")
            except ValueError:
                raise self._problem("the text after !!binary is not base64; correct it") from None
        if not self._options.typed or not (_is_bare(event) or event.tag in _TYPING_TAGS):
            return event.value
        value = read_foreign_scalar(event.value) if self._options.foreign else read_own_scalar(event.value)
        if event.tag and type(value) is str:
            raise self._problem(f"{quote(value)} is not a !!{event.tag.removeprefix(_TAG_PREFIX)}; remove that tag")
        return value

    def _key_text(self, event: Any) -> str:
        """Returns a mapping's key, which is always text, as it is in JSON."""
        if isinstance(event, yaml.AliasEvent):
            value = self._resolve_alias(str(event.anchor)).value
            if isinstance(value, str):
                return value
            if isinstance(value, int):  # or a boolean
                return str(value).lower()
        if not isinstance(event, yaml.ScalarEvent):
            raise self._problem("a key must be plain text")
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(self._scalar_value(event), 1)
        text = str(event.value)
        if self._options.foreign and _is_bare(event) and may_be_retyped(text):
            return Ambiguous(text)  # kubectl turns the bare key `on` into "true", so such a key is written bare again.
        return text

    def _store(self, value: Any, anchor: str | None, size: int) -> None:
        """Puts a finished value into the innermost open collection, or makes it the document's value."""
        if anchor:
            self._anchors[anchor] = _Anchored(value, size)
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
        parent.key = None
        parent.key_merges = False

    def _merge(self, parent: _OpenCollection, mappings: list[Any]) -> None:
        """Handles the value of a "<<" key. Of several mappings, the first wins.

        In YAML the parent's own keys win over merged ones. For kubectl, a merge replaces the keys that came before it.
        """
        merged: dict[str, Any] = {}
        for mapping in mappings:
            if not isinstance(mapping, dict):
                raise self._problem('"<<" merges mappings only')
            merged = {**mapping, **merged}
        if self._options.foreign:
            parent.value.update(merged)
        else:
            parent.merged = {**merged, **parent.merged}

    def _count_values(self, count: int) -> None:
        self._value_count += count
        if self._value_count > self._max_values:
            raise self._problem(f"more than the limit of {self._max_values:,} values, counting aliases")

    def _problem(self, message: str) -> Problem:
        return YamlError(self._options.source, self._line, message)


def _is_bare(event: Any) -> bool:
    """Tells whether a scalar has no quotes, no block style and no tag."""
    return not event.style and not event.tag


def _is_merge_key(event: Any) -> bool:
    if not isinstance(event, yaml.ScalarEvent) or event.value != "<<":
        return False
    return event.tag == _TAG_PREFIX + "merge" or _is_bare(event)
