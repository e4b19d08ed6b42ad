"""One change to one attachment: how to find out whether an update is needed, and how to write the change.

An attachment, in Metacontroller's words, is an object that a hook asks for. `attaching.py` chooses the changes.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.applying import dry_run_apply, only_if_unchanged
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.errors import Conflict, Invalid
from nsgate.core.kube.kinds import Kind
from nsgate.decorator.attachments import WantedAttachment
from nsgate.decorator.diffs import comparable, describe_diff
from nsgate.decorator.keys import ObjectKey

# "update" is a server-side apply. "patch" is a merge patch, used when applying would give an invalid object.
ChangeVerb = Literal["create", "update", "patch", "adopt", "recreate", "delete"]


@dataclass(frozen=True)
class Change:
    """A planned write. `stored` is None for a creation, and `wanted` is None for a deletion."""

    verb: ChangeVerb
    key: ObjectKey
    kind: Kind
    stored: Json | None = None
    wanted: Json | None = None
    outcome: Json | None = None  # what the API server would make of `wanted`, if a dry run has shown that

    async def write(self, api: Api) -> Json | None:
        """Sends the change. Returns the object as it is now stored, or None if it is gone."""
        path = self.kind.path(self.key.namespace, self.key.name)
        if self.verb in ("recreate", "delete"):
            # To recreate, deleting is enough: the deletion queues the parent, whose next sync creates the new object.
            assert self.stored
            await api.delete(path, self.stored["metadata"]["uid"], propagation="Background")
            return await api.get(path)

        assert self.wanted
        wanted = {"metadata": self.wanted["metadata"]} if self.verb == "adopt" else self.wanted
        # With these preconditions, a creation never takes over an object, and an update never creates one.
        body = only_if_unchanged(wanted, self.stored)
        if self.verb in ("patch", "adopt"):
            return await api.patch(path, body)
        return await api.apply(path, body)

    def diff(self) -> str:
        return describe_diff(f"{self.verb} {self.key}", self.stored, self.outcome or self.wanted)


async def plan_update(api: Api, attachment: WantedAttachment, kind: Kind, stored: Json) -> Change | None:
    """The change that makes `stored` match the attachment, or None if a dry run finds no difference."""
    key, attachment_type, wanted = attachment
    recreates = attachment_type.rule.update_strategy.method.endswith("Recreate")
    try:
        method, outcome = await dry_run_apply(api, kind, wanted)
    except Invalid:
        if not recreates:
            raise
        # Either a field is immutable, or the new object is invalid. In the second case the old object must stay.
        # A dry run of a creation tells which: an invalid object raises Invalid, and a valid one finds its name taken.
        with suppress(Conflict):
            await api.call("POST", kind.path(key.namespace), query={"dryRun": "All"}, body=wanted)
        return Change("recreate", key, kind, stored, wanted)

    if comparable(outcome) == comparable(stored):
        return None
    verb: ChangeVerb
    if recreates:
        verb = "recreate"
    elif method == "apply":
        verb = "update"
    else:
        verb = "patch"
    return Change(verb, key, kind, stored, wanted, outcome)
