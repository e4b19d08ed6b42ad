"""The Secrets that stand for clusters, in our format and in three others."""

import base64
from collections.abc import Collection
from dataclasses import dataclass

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.logs import printable
from nsgate.core.base.yamlio import Json, encoding_of
from nsgate.core.kube.kubeconfig import Kubeconfig, admit, chosen, from_argo, parse_kubeconfig
from nsgate.core.model.config import ClusterSource
from nsgate.core.model.names import Names, parse_list

LOCAL = "local"
LABEL = "nsgate.dev/cluster"
WATCH_ANNOTATION = "nsgate.dev/watch"
_CAPI_NAME = "cluster.x-k8s.io/cluster-name"
# In order of precedence, should two give one name.
SELECTORS: dict[ClusterSource, str] = {
    "nsgate": f"{LABEL}=true",
    "multicluster-runtime": "sigs.k8s.io/multicluster-runtime-kubeconfig=true",
    "cluster-api": _CAPI_NAME,
    "argocd": "argocd.argoproj.io/secret-type=cluster",
}


@dataclass(frozen=True)
class Remote:
    """With no `access`, `problem` says why."""

    name: str
    access: Kubeconfig | None
    problem: str | None = None
    tagged: bool = False
    only: tuple[str, ...] | None = None  # the namespaces that its credentials are for

    @property
    def limit(self) -> Names | None:
        return None if self.only is None else Names(self.only)


def read_secret(source: ClusterSource, secret: Json, allowed_commands: Collection[str] | None) -> Remote | None:
    """None for a Secret that has the source's label and is not a cluster."""
    meta = secret["metadata"]
    name: str = meta["name"]

    def value(key: str, required: bool = True) -> str:
        try:
            data = base64.b64decode((secret.get("data") or {}).get(key) or "")
            text = data.decode(encoding_of(data))
        except ValueError:
            raise Problem(f"its key {quote(key)} is not text") from None
        if required and not text.strip():
            raise Problem(f"it has no key {quote(key)}")
        return text

    if source == "cluster-api":  # its CA Secrets have the same label and type
        if name != f"{meta['labels'][_CAPI_NAME]}-kubeconfig" or secret.get("type") != "cluster.x-k8s.io/secret":
            return None
        name = meta["labels"][_CAPI_NAME]
    try:
        only = None
        if source == "argocd":
            name = printable(value("name", False).strip())[:253] or name
            only = parse_list(value("namespaces", False), "its namespaces").patterns or None
            parts: tuple[Json, Json, str | None] = from_argo(value("server").strip(), value("config"))
        else:
            parts = chosen(parse_kubeconfig(value("value" if source == "cluster-api" else "kubeconfig")))
        if name == LOCAL:
            raise Problem(f"{quote(LOCAL)} is the home cluster's name; choose another")
        if (watch := meta.get("annotations", {}).get(WATCH_ANNOTATION, "namespaced")) not in ("tagged", "namespaced"):
            raise Problem(f"{WATCH_ANNOTATION} must be tagged or namespaced")
        return Remote(name, admit(*parts, allowed_commands), None, watch == "tagged", only)
    except Problem as error:
        return Remote(name, None, f"Secret {meta['name']}: {error}")
