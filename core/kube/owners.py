"""Deciding whether the controller or the decorator may still write an owner's children.

Deleting an owner hands its children to the garbage collector, which deletes them or removes their owner references. To
a controller whose cache is behind, that looks like damage to repair. So, as Kubernetes' own controllers do before they
adopt an object, nsgate first reads the owner from the API server.
"""

from nsgate.core.base.errors import quote
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.errors import Conflict

COLLECTOR_FINALIZERS = frozenset({"orphan", "foregroundDeletion"})


class OwnerDeleted(Conflict):
    """A child was not written, because its owner is being deleted or is gone."""

    def __init__(self, owner: Json) -> None:
        title = f"{owner['kind']} {quote(owner['metadata']['name'])}"
        super().__init__(f"{title} is being deleted, so its children are left to the garbage collector", 409)


def is_deleting(obj: Json) -> bool:
    """Tells whether the object has been deleted, and waits for its finalizers."""
    return "deletionTimestamp" in obj["metadata"]


def is_being_collected(owner: Json) -> bool:
    """Tells whether the garbage collector is still orphaning or foreground-deleting the owner's children."""
    finalizers = owner["metadata"].get("finalizers") or ()
    return is_deleting(owner) and not COLLECTOR_FINALIZERS.isdisjoint(finalizers)


def is_owned_by(obj: Json, owner: Json) -> bool:
    references = obj["metadata"].get("ownerReferences") or ()
    return any(reference.get("uid") == owner["metadata"]["uid"] for reference in references)


def confirm_owner(known: Json, current: Json | None) -> None:
    """Raises OwnerDeleted if the owner has been deleted or replaced since the caller read it as `known`.

    `current` is what the API server has under that name now. If `known` was already being deleted, the error is raised
    only while the garbage collector works on the children, or once the owner is gone. So clean-up can create children.
    """
    if current is None or current["metadata"]["uid"] != known["metadata"]["uid"]:
        raise OwnerDeleted(known)
    if is_being_collected(current) or (is_deleting(current) and not is_deleting(known)):
        raise OwnerDeleted(known)
