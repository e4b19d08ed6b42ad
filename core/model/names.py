"""Lists of namespace names and globs, as in a scope's `namespaces.names` and in its ConfigMap of names (live list)."""

import fnmatch
import re
from collections.abc import Iterable

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import load_yaml

DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_PATTERN = re.compile(r"!?[a-z0-9*?]([-a-z0-9*?]{0,61}[a-z0-9*?])?")
_COMMENT = re.compile(r"(^|\s)#.*")
_MATCHES_NOTHING = "(?!)"


def name_pattern(text: str) -> str:
    """Checks one entry of a list: a name or a glob, which "!" may precede."""
    if not _PATTERN.fullmatch(text):
        raise ValueError(
            f'{quote(text)} is not a namespace name or glob: write up to 63 lower-case letters, digits, "-", '
            '"*" and "?", after a "!" to exclude'
        )
    return text


def is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


class Names:
    """A list that matches a name when a plain pattern does and no "!" pattern does. An empty list matches no name."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self.patterns = tuple(dict.fromkeys(patterns))
        self.included = [pattern for pattern in self.patterns if pattern[0] != "!"]
        self.excluded = [pattern[1:] for pattern in self.patterns if pattern[0] == "!"]
        self.exact = frozenset(pattern for pattern in self.included if not is_glob(pattern))
        self._included_globs = _compile(filter(is_glob, self.included))
        self._excluded = _compile(self.excluded)

    @property
    def has_globs(self) -> bool:
        return any(map(is_glob, self.included))

    def matches(self, name: str) -> bool:
        is_included = name in self.exact or bool(self._included_globs.match(name))
        return is_included and not self._excluded.match(name)

    def touching(self, name: str) -> list[str]:
        """The patterns that include or exclude a name. By themselves, they judge that name as the whole list does."""
        return [pattern for pattern in self.patterns if fnmatch.fnmatchcase(name, pattern.removeprefix("!"))]


def _compile(globs: Iterable[str]) -> re.Pattern[str]:
    """One regular expression that matches what any of the globs does."""
    return re.compile("|".join(map(fnmatch.translate, globs)) or _MATCHES_NOTHING)


def parse_list(text: str, source: str) -> Names:
    """Reads a live list: patterns between commas, spaces or lines, or a YAML or JSON list of patterns."""
    text = text.removeprefix("\ufeff")
    lines = [_COMMENT.sub("", line).strip() for line in text.splitlines()]
    first_line = next((line for line in lines if line not in ("", "---")), "")
    is_yaml = first_line.startswith(("[", "- ", "--- "))
    entries = _yaml_entries(text, source) if is_yaml else _plain_entries(lines)
    patterns = []
    for line_number, entry in entries:
        try:
            patterns.append(name_pattern(entry))
        except ValueError as error:
            raise Problem(f"{source}:{line_number}: {error}") from None
    return Names(patterns)


def _yaml_entries(text: str, source: str) -> list[tuple[int, str]]:
    """The entries of a YAML list, each with its line number."""
    documents = load_yaml(text, source, typed=False)
    if len(documents) != 1 or not isinstance(documents[0].value, list):
        raise Problem(f"{source}: expected one list of names")
    document = documents[0]
    return [(document.line((index,)), str(entry).strip()) for index, entry in enumerate(document.value)]


def _plain_entries(lines: list[str]) -> list[tuple[int, str]]:
    """The words between commas and spaces, each with its line number."""
    entries = []
    for line_number, line in enumerate(lines, 1):
        if line != "---":
            entries += [(line_number, word) for word in line.replace(",", " ").split()]
    return entries
