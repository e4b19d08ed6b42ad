"""What the namespace controller says is left in a namespace that is being deleted."""

import re
from typing import NamedTuple

from nsgate.core.base.yamlio import Json


class Remains(NamedTuple):
    finalizers: list[str]
    resources: list[str]
    failures: list[str]
    undeleted: bool  # whether deleting some kind has failed, which is then not among `resources`


def remains_of(namespace: Json) -> Remains | None:
    """None until the controller has been through it once."""
    conditions = namespace.get("status", {}).get("conditions") or ()
    said = {each["type"]: each.get("message", "") if each["status"] == "True" else "" for each in conditions}
    if "NamespaceFinalizersRemaining" not in said:
        return None
    return Remains(
        re.findall(r"(\S+) in \d+ resource instances", said["NamespaceFinalizersRemaining"]),
        re.findall(r"(\S+?)\.? has \d+ resource instances", said.get("NamespaceContentRemaining", "")),
        [message for kind, message in said.items() if message and kind.endswith("Failure")],
        bool(said.get("NamespaceDeletionContentFailure")),
    )
