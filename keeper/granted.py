"""The record of which namespaces have had their grants. `Status.was_granted` is the other end.

With it a proxy tells a namespace that is not yet in the view, whose 403 means nothing, from one that an operator has
read, whose 403 must fail the list.
"""

from collections.abc import Callable, Mapping, Sequence, Set

from nsgate.core.base.yamlio import Json
from nsgate.core.model.grants import Binding, subject

Stored = Mapping[str, Json]  # one namespace's RoleBindings, by name


def next_record(
    recorded: Set[str], served: Set[str], wanted: Sequence[Binding], stored_in: Callable[[str], Stored]
) -> set[str]:
    """A namespace enters the record once it has every wanted binding, and stays for as long as it is served."""
    record = set(recorded & served)
    for namespace in served - recorded:
        stored = stored_in(namespace)
        if all(_is_in_effect(binding, stored.get(binding.name)) for binding in wanted):
            record.add(namespace)
    return record


def _is_in_effect(binding: Binding, stored: Json | None) -> bool:
    if stored is None:
        return False
    subjects = stored.get("subjects") or ()
    return all(subject(account) in subjects for account in binding.accounts)
