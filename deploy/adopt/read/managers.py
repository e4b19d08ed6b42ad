"""Who manages a running operator's objects, and so would undo an adoption that is applied by hand."""

from collections.abc import Iterable
from typing import NamedTuple

from nsgate.core.base.yamlio import Json

_HELM = "meta.helm.sh/release-"
_IN_GIT = "Adopt its manifests where they are rendered, with -f, and commit the output (docs/gitops.md)"


class Manager(NamedTuple):
    title: str
    when: str  # it would undo the change
    advice: str

    def warning(self) -> str:
        return f"{self.title} manages this operator, and would undo the change {self.when}. {self.advice}"


def release_of(meta: Json) -> str | None:
    """The Helm release that an object belongs to, as namespace/name."""
    annotations = meta.get("annotations") or {}
    name = annotations.get(f"{_HELM}name")
    return f"{annotations.get(f'{_HELM}namespace', '')}/{name}" if name else None


def managers_of(objects: Iterable[Json]) -> list[Manager]:
    """The objects are as the API server has them, with their owner references and field managers."""
    found = (_manager_of(obj["metadata"]) for obj in objects)
    return list(dict.fromkeys(manager for manager in found if manager))


def _manager_of(meta: Json) -> Manager | None:
    """Flux and Argo CD may work through Helm, so they are looked for first."""
    labels, annotations = meta.get("labels") or {}, meta.get("annotations") or {}
    owners = meta.get("ownerReferences") or []
    if name := labels.get("olm.owner") or labels.get("olm.operatorframework.io/owner-name"):
        advice = (
            "OLM cannot run an operator with fewer rights. Delete its Subscription and ClusterServiceVersion, which "
            "leaves its CRDs and their objects, and install it from its chart or manifests through `adopt -f`"
        )
        if "olm.owner" not in labels:
            advice = (
                "OLM cannot run an operator with fewer rights, and deleting a ClusterExtension deletes its CRDs and "
                "their objects. Move it to its chart or manifests first, and adopt those with -f"
            )
        return Manager(f"OLM ({name})", "within seconds", advice)
    if name := _flux_object(labels, "helm"):
        advice = "Render its chart, adopt that with -f, and let a Kustomization apply the output (docs/gitops.md)"
        return Manager(f"Flux (HelmRelease {name})", "at its next upgrade or drift correction", advice)
    if name := _flux_object(labels, "kustomize"):
        return Manager(f"Flux (Kustomization {name})", "at its next interval", _IN_GIT)
    if name := _argo_application(meta, labels, annotations):
        return Manager(f"Argo CD (Application {name})", "at its next sync", _IN_GIT)
    if name := release_of(meta):
        advice = "Upgrade it with `adopt` as a post-renderer, at first with --take-ownership --force-conflicts"
        return Manager(f"Helm (release {name})", "at its next upgrade or rollback", advice)
    if controller := next((owner for owner in owners if owner.get("controller")), None):
        title = f"The controller of {controller['kind']} {controller['name']}"
        return Manager(title, "when it next reconciles", "Have it stop managing these objects first")
    return None


def _flux_object(labels: Json, controller: str) -> str | None:
    prefix = f"{controller}.toolkit.fluxcd.io/"
    name = labels.get(f"{prefix}name")
    return f"{labels.get(f'{prefix}namespace', '')}/{name}" if name else None


def _argo_application(meta: Json, labels: Json, annotations: Json) -> str | None:
    """Before 3.0, Argo CD tracked by a label that charts set too, so that one counts only beside its field manager."""
    if tracked := annotations.get("argocd.argoproj.io/tracking-id"):
        return str(tracked).partition(":")[0]
    has_written = any(entry.get("manager", "").startswith("argocd") for entry in meta.get("managedFields") or ())
    by_common_label = labels.get("app.kubernetes.io/instance", "unknown") if has_written else None
    return labels.get("argocd.argoproj.io/instance") or by_common_label
