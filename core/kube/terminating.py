"""Reading what is left in a namespace that is being deleted, from the conditions that Kubernetes sets on it.

nsgate keeps an operator's RoleBinding while the operator's finalizers remain, and `nsgate status` explains why a
namespace is stuck.
"""

import re
from typing import NamedTuple

from nsgate.core.base.yamlio import Json

_FINALIZER = re.compile(r"(\S+) in \d+ resource instances")
_RESOURCE = re.compile(r"(\S+?)\.? has \d+ resource instances")


class Remains(NamedTuple):
    """What keeps a terminating namespace from being removed."""

    finalizers: list[str]  # the finalizers that objects in the namespace still have
    resources: list[str]  # the resources that still have objects there
    failures: list[str]  # the namespace controller's messages about what it could not do
    deletion_failed: bool  # whether the controller failed to delete some resource; `resources` then omits that resource


def remains_of(namespace: Json) -> Remains | None:
    """Returns what is left, or None until the namespace controller has been through the namespace once."""
    messages = {}  # by the condition's type, and empty for a condition that does not hold
    for condition in namespace.get("status", {}).get("conditions") or ():
        holds = condition["status"] == "True"
        messages[condition["type"]] = condition.get("message", "") if holds else ""
    if "NamespaceFinalizersRemaining" not in messages:
        return None
    return Remains(
        finalizers=_FINALIZER.findall(messages["NamespaceFinalizersRemaining"]),
        resources=_RESOURCE.findall(messages.get("NamespaceContentRemaining", "")),
        failures=[message for name, message in messages.items() if message and name.endswith("Failure")],
        deletion_failed=bool(messages.get("NamespaceDeletionContentFailure")),
    )
