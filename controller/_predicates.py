"""Ready-made `when` functions. Each gets the object before a change, None at first sight, and the object now."""

from collections.abc import Callable
from typing import Any

from nsgate.core.kube.selector import parse_selector

When = Callable[[dict[str, Any] | None, dict[str, Any]], bool]


def generation_changed(old: dict[str, Any] | None, new: dict[str, Any]) -> bool:
    """Passes over changes of status and metadata. For a kind with no generation, every change counts."""
    return old is None or old["metadata"].get("generation", 0) != new["metadata"].get("generation")


def labelled(selector: str) -> When:
    """Only for objects that match a selector in kubectl's syntax."""
    terms = parse_selector(selector)
    return lambda _, new: all(term.matches(new["metadata"].get("labels") or {}) for term in terms)
