"""Lists of namespace names and globs, in the config and in live lists."""

import fnmatch
import re
from collections.abc import Iterable

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import load_yaml

DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_PATTERN = re.compile(r"!?[a-z0-9*?]([-a-z0-9*?]{0,61}[a-z0-9*?])?")
_COMMENT = re.compile(r"(^|\s)#.*")


def name_pattern(text: str) -> str:
    if not _PATTERN.fullmatch(text):
        raise ValueError(
            f'{quote(text)} is not a namespace name or glob: write up to 63 lower-case letters, digits, "-", '
            '"*" and "?", after a "!" to exclude'
        )
    return text


def _is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


class Names:
    """Matches a name when any plain pattern does and no "!" pattern does. Empty, it matches none."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self.patterns = tuple(dict.fromkeys(patterns))
        self.included = [each for each in self.patterns if each[0] != "!"]
        self.excluded = [each[1:] for each in self.patterns if each[0] == "!"]
        self.exact = frozenset(each for each in self.included if not _is_glob(each))
        self._globs = _compile(filter(_is_glob, self.included))
        self._excluded = _compile(self.excluded)

    @property
    def has_globs(self) -> bool:
        return any(map(_is_glob, self.included))

    def matches(self, name: str) -> bool:
        return (name in self.exact or bool(self._globs.match(name))) and not self._excluded.match(name)

    def touching(self, name: str) -> list[str]:
        """The patterns that bear on a name: by themselves they judge it as the whole list does."""
        return [each for each in self.patterns if fnmatch.fnmatchcase(name, each.removeprefix("!"))]


def _compile(globs: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)")


def parse_list(text: str, source: str) -> Names:
    """Reads patterns between commas, spaces or lines, or a YAML or JSON list of them."""
    text = text.removeprefix("\ufeff")
    lines = [_COMMENT.sub("", line).strip() for line in text.splitlines()]
    first = next((line for line in lines if line not in ("", "---")), "")
    if first.startswith(("[", "- ", "--- ")):
        documents = load_yaml(text, source, typed=False)
        if len(documents) != 1 or not isinstance(documents[0].value, list):
            raise Problem(f"{source}: expected one list of names")
        entries = [(documents[0].line((i,)), entry) for i, entry in enumerate(documents[0].value)]
    else:
        entries = [
            (number, word)
            for number, line in enumerate(lines, 1)
            if line != "---"
            for word in line.replace(",", " ").split()
        ]
    patterns = []
    for number, entry in entries:
        try:
            patterns.append(name_pattern(str(entry).strip()))
        except ValueError as error:
            raise Problem(f"{source}:{number}: {error}") from None
    return Names(patterns)
