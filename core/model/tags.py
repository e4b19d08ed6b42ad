"""The tag: the label that says on an object that the object's namespace is a member of a scope.

A watch can select objects only by their own labels, so nsgate's webhook and keeper processes copy membership onto each
object.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import PlainSerializer, PlainValidator

from nsgate.core.kube.selector import Labels, parse_labels
from nsgate.core.model import install
from nsgate.core.model.fields import as_text


@dataclass(frozen=True, order=True)
class Tag:
    """The label, as a key and a value, that one scope puts on objects."""

    key: str
    value: str

    @property
    def borrowed(self) -> bool:
        """Whether the key is not nsgate's own. nsgate leaves other values of a borrowed key alone."""
        return not self.key.startswith(install.TAG_PREFIX)

    def is_on(self, labels: Labels) -> bool:
        return labels.get(self.key) == self.value

    def is_missing_from(self, labels: Labels) -> bool:
        """Whether an object with these labels needs tagging, when it is in a member namespace."""
        if self.borrowed:
            return self.key not in labels
        return not self.is_on(labels)

    def has_other_value_in(self, labels: Labels) -> bool:
        """Whether a borrowed key has another value, which gives the object to another operator."""
        return not self.is_on(labels) and not self.is_missing_from(labels)

    def correction(self, labels: Labels, *, member: bool, held: bool) -> Literal["tag", "untag"] | None:
        """Whether a stored object with these labels must get the tag, must lose it, or (None) is right as it is.

        `member` says that its namespace is a member. `held` says that the namespace is draining and keeps its tags.
        """
        if member:
            return "tag" if self.is_missing_from(labels) else None
        return "untag" if self.is_on(labels) and not held else None

    def __str__(self) -> str:
        return f"{self.key}={self.value}"


def _parse_tag(value: Any) -> Tag:
    labels = {} if isinstance(value, dict | list) else parse_labels(as_text(value))
    if len(labels) != 1 or not all(labels.values()):
        raise ValueError("must be one label with a value, written key=value")
    return Tag(*labels.popitem())


# The type of a config field that holds a tag, which is written key=value.
TagField = Annotated[Tag, PlainValidator(_parse_tag, json_schema_input_type=str), PlainSerializer(str)]
