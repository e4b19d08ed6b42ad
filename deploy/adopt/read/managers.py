"""Tells which tool manages a running operator's objects, such as Helm or Flux.

That tool would undo an adoption that is applied by hand, so the report of `adopt --deployment` warns of it first.
"""

from collections.abc import Iterable
from typing import NamedTuple

from nsgate.core.base.yamlio import Json

_ADVICE_FOR_GIT = (
    "Adopt the operator's manifests where they are rendered, with -f, and commit the output (docs/reference/gitops.md)"
)
_ADVICE_FOR_FLUX_HELM = (
    "Render the operator's chart, adopt that with -f, and let a Kustomization apply the output "
    "(docs/reference/gitops.md)"
)
_ADVICE_FOR_HELM = (
    "Upgrade the release with `adopt` as a post-renderer, the first time with --take-ownership --force-conflicts"
)
_ADVICE_FOR_OLM_V0 = (
    "OLM cannot run an operator with fewer rights. Delete the Subscription and the ClusterServiceVersion, which leaves "
    "the CRDs and their objects. Then install the operator from its chart or manifests, through `adopt -f`"
)
_ADVICE_FOR_OLM_V1 = (
    "OLM cannot run an operator with fewer rights, and deleting a ClusterExtension deletes its CRDs and their objects. "
    "First move the operator to its chart or manifests, and then adopt those with -f"
)


class Manager(NamedTuple):
    """A tool that manages an operator's objects."""

    title: str
    when: str  # when the tool would undo the change
    advice: str

    def warning(self) -> str:
        return f"{self.title} manages this operator, and would undo the change {self.when}. {self.advice}"


def release_of(meta: Json) -> str | None:
    """Returns the Helm release that an object belongs to, as namespace/name."""
    return _qualified_name(meta.get("annotations") or {}, "meta.helm.sh/release-")


def managers_of(objects: Iterable[Json]) -> list[Manager]:
    """Returns each manager once. The objects are as the API server has them, with their owners and field managers."""
    managers = []
    for obj in objects:
        manager = _manager_of(obj["metadata"])
        if manager and manager not in managers:
            managers.append(manager)
    return managers


def _manager_of(meta: Json) -> Manager | None:
    """Returns one object's manager. Flux and Argo CD may work through Helm, so they are looked for before Helm."""
    labels = meta.get("labels") or {}
    if name := labels.get("olm.owner") or labels.get("olm.operatorframework.io/owner-name"):
        advice = _ADVICE_FOR_OLM_V0 if "olm.owner" in labels else _ADVICE_FOR_OLM_V1
        return Manager(f"OLM ({name})", "within seconds", advice)
    if name := _qualified_name(labels, "helm.toolkit.fluxcd.io/"):
        return Manager(f"Flux (HelmRelease {name})", "at its next upgrade or drift correction", _ADVICE_FOR_FLUX_HELM)
    if name := _qualified_name(labels, "kustomize.toolkit.fluxcd.io/"):
        return Manager(f"Flux (Kustomization {name})", "at its next interval", _ADVICE_FOR_GIT)
    if name := _argo_application(meta):
        return Manager(f"Argo CD (Application {name})", "at its next sync", _ADVICE_FOR_GIT)
    if name := release_of(meta):
        return Manager(f"Helm (release {name})", "at its next upgrade or rollback", _ADVICE_FOR_HELM)
    for owner in meta.get("ownerReferences") or ():
        if owner.get("controller"):
            title = f"The controller of {owner['kind']} {owner['name']}"
            return Manager(title, "when it next reconciles", "First have that controller stop managing these objects")
    return None


def _qualified_name(marks: Json, prefix: str) -> str | None:
    """Returns namespace/name from two labels or annotations, whose keys are the prefix with "namespace" and "name"."""
    name = marks.get(f"{prefix}name")
    namespace = marks.get(f"{prefix}namespace", "")
    return f"{namespace}/{name}" if name else None


def _argo_application(meta: Json) -> str | None:
    annotations = meta.get("annotations") or {}
    if tracking_id := annotations.get("argocd.argoproj.io/tracking-id"):
        return str(tracking_id).partition(":")[0]
    labels = meta.get("labels") or {}
    if instance := labels.get("argocd.argoproj.io/instance"):
        return str(instance)
    # Before 3.0, Argo CD tracked by a label that charts set too. That label counts only if Argo CD wrote the object.
    field_managers = [entry.get("manager", "") for entry in meta.get("managedFields") or ()]
    if any(manager.startswith("argocd") for manager in field_managers):
        return str(labels.get("app.kubernetes.io/instance", "unknown"))
    return None
