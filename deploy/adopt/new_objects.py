"""The RBAC objects that an adoption adds to an operator's manifests."""

from dataclasses import dataclass

from nsgate.core.base.yamlio import Json
from nsgate.core.model.adoptions import ADOPTION_LABEL
from nsgate.core.model.grants import RBAC
from nsgate.deploy.adopt.manifest import Manifest

_HOOK_PREFIXES = ("helm.sh/hook", "argocd.argoproj.io/hook", "argocd.argoproj.io/sync-wave")


def hook_annotations(manifest: Manifest) -> Json:
    """The annotations by which Helm or Argo CD apply an object at another time than the rest."""
    return {key: value for key, value in manifest.annotations.items() if key.startswith(_HOOK_PREFIXES)}


def is_temporary(manifest: Manifest) -> bool:
    """Whether an object is a hook that does not exist while the operator runs."""
    hooks = {key.partition("/")[2]: str(value).lower() for key, value in hook_annotations(manifest).items()}
    if "hook" not in hooks:
        return False
    is_late = all("delete" in moment or "test" in moment for moment in hooks["hook"].split(","))
    return is_late or "succeeded" in hooks.get("hook-delete-policy", "")


def role_reference(kind: str, name: str) -> Json:
    return {"apiGroup": RBAC, "kind": kind, "name": name}


@dataclass(frozen=True)
class Additions:
    """Makes objects that carry the adoption's name as a label, by which undoing the adoption finds them."""

    adoption: str

    def new(self, kind: str, meta: Json, body: Json) -> Manifest:
        labels = {**meta.get("labels", {}), ADOPTION_LABEL: self.adoption}
        given = {key: value for key, value in meta.items() if value}
        return Manifest({"apiVersion": f"{RBAC}/v1", "kind": kind, "metadata": {**given, "labels": labels}, **body})

    def beside(self, original: Manifest, suffix: str, body: Json) -> Manifest:
        """Adds an object after `original`, with its kind, namespace, labels and hooks."""
        meta = {
            "name": f"{original.name}-{suffix}",
            "namespace": original.namespace,
            "labels": original.labels,
            "annotations": hook_annotations(original),
        }
        addition = self.new(original.kind, meta, body)
        original.followers.append(addition)
        return addition


def with_additions(manifests: list[Manifest]) -> list[Manifest]:
    """Every object of the output."""
    return [found for manifest in manifests for found in (manifest, *with_additions(manifest.followers))]
