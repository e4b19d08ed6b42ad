"""Works out the record of which namespaces have had the operator's RoleBindings (grants), for `Status.was_granted`.

The record tells the proxy what a 403 from a namespace means. If the namespace has never been granted, it is not in the
operator's view yet, and the 403 means nothing. Otherwise the operator has read the namespace, and the 403 must fail the
list.
"""

from collections.abc import Callable, Mapping, Sequence, Set

from nsgate.core.base.yamlio import Json
from nsgate.core.model.grants import Binding, subject

RoleBindings = Mapping[str, Json]  # one namespace's RoleBindings, by name


def next_record(
    recorded: Set[str], served: Set[str], wanted: Sequence[Binding], stored_in: Callable[[str], RoleBindings]
) -> set[str]:
    """The updated record. A namespace enters once it has every wanted binding, and stays as long as it is served."""
    record = set(recorded & served)
    for namespace in served - recorded:
        stored = stored_in(namespace)
        if all(_is_in_effect(binding, stored.get(binding.name)) for binding in wanted):
            record.add(namespace)
    return record


def _is_in_effect(binding: Binding, stored: Json | None) -> bool:
    """Whether the stored RoleBinding exists and names every account that the grant is for."""
    if stored is None:
        return False
    subjects = stored.get("subjects") or ()
    return all(subject(account) in subjects for account in binding.accounts)
