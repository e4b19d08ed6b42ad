"""Ready-made predicates for the `when` argument of `Controller.reconcile` and `Controller.map`.

A predicate gets the object before a change and the object after it, and says whether the change matters. For an object
that is seen for the first time, the first argument is None.
"""

from collections.abc import Callable
from typing import Any

from nsgate.core.kube.selector import parse_selector

When = Callable[[dict[str, Any] | None, dict[str, Any]], bool]


def generation_changed(old: dict[str, Any] | None, new: dict[str, Any]) -> bool:
    """A predicate that ignores changes of status and metadata. For a kind with no generation, every change counts."""
    if old is None:
        return True
    # The two defaults differ, so that objects without a generation never compare as equal.
    return bool(old["metadata"].get("generation", 0) != new["metadata"].get("generation", None))


def labelled(selector: str) -> When:
    """Makes a predicate that accepts only objects whose labels match a selector in kubectl's syntax."""
    terms = parse_selector(selector)

    def matches(_old: dict[str, Any] | None, new: dict[str, Any]) -> bool:
        labels = new["metadata"].get("labels") or {}
        return all(term.matches(labels) for term in terms)

    return matches
