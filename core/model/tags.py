"""The label that marks an object as being in a scope."""

from dataclasses import dataclass
from typing import Literal

from nsgate.core.kube.selector import Labels
from nsgate.core.model import install


@dataclass(frozen=True, order=True)
class Tag:
    key: str
    value: str

    @property
    def borrowed(self) -> bool:
        """Whether other values of the key are someone else's, to be left alone."""
        return not self.key.startswith(install.TAG_PREFIX)

    def is_on(self, labels: Labels) -> bool:
        return labels.get(self.key) == self.value

    def is_missing_from(self, labels: Labels) -> bool:
        """Whether an object with these labels needs tagging, when it is in a member namespace."""
        return self.key not in labels if self.borrowed else not self.is_on(labels)

    def has_other_value_in(self, labels: Labels) -> bool:
        """Whether a borrowed key has another value, which gives the object to another operator."""
        return not self.is_on(labels) and not self.is_missing_from(labels)

    def correction(self, labels: Labels, *, member: bool, held: bool) -> Literal["tag", "untag"] | None:
        """What a stored object needs. In a namespace that is draining, that is nothing."""
        if member:
            return "tag" if self.is_missing_from(labels) else None
        return "untag" if self.is_on(labels) and not held else None

    def __str__(self) -> str:
        return f"{self.key}={self.value}"
