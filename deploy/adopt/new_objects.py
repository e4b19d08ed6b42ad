"""Makes the objects that an adoption adds to an operator's manifests."""

from dataclasses import dataclass

from nsgate.core.base.yamlio import Json
from nsgate.core.model.adoptions import ADOPTION_LABEL
from nsgate.core.model.grants import RBAC
from nsgate.deploy.adopt.manifest import Manifest


def role_reference(kind: str, name: str) -> Json:
    return {"apiGroup": RBAC, "kind": kind, "name": name}


@dataclass(frozen=True)
class NewObjects:
    """Labels each new object with the adoption's name, so that whoever undoes the adoption can find the object."""

    adoption: str

    def make(self, kind: str, meta: Json, body: Json) -> Manifest:
        """Returns an RBAC object, unless `body` has another apiVersion. Empty values in `meta` are left out."""
        metadata = {key: value for key, value in meta.items() if value}
        metadata["labels"] = {**meta.get("labels", {}), ADOPTION_LABEL: self.adoption}
        return Manifest({"apiVersion": f"{RBAC}/v1", "kind": kind, "metadata": metadata, **body})

    def add_beside(self, original: Manifest, suffix: str, body: Json) -> Manifest:
        """Adds an object after `original`, with the same kind, namespace, labels and hooks, and a longer name."""
        meta = {
            "name": f"{original.name}-{suffix}",
            "namespace": original.namespace,
            "labels": original.labels,
            "annotations": original.hook_annotations,
        }
        addition = self.make(original.kind, meta, body)
        original.additions.append(addition)
        return addition
