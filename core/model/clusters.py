"""The Secrets that stand for clusters, in our format and in three others."""

import base64
import json
from collections.abc import Collection
from dataclasses import dataclass

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.files import text_of
from nsgate.core.base.logs import printable
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.kubeconfig import Context, Kubeconfig, parse_context
from nsgate.core.kube.client.sanitise import refuse_others, sanitise
from nsgate.core.model.config import ClusterSource
from nsgate.core.model.names import Names, parse_list

LOCAL = "local"
LABEL = "nsgate.dev/cluster"
WATCH_ANNOTATION = "nsgate.dev/watch"
_CAPI_NAME = "cluster.x-k8s.io/cluster-name"
SELECTORS: dict[ClusterSource, str] = {
    "nsgate": f"{LABEL}=true",
    "multicluster-runtime": "sigs.k8s.io/multicluster-runtime-kubeconfig=true",
    "cluster-api": _CAPI_NAME,
    "argocd": "argocd.argoproj.io/secret-type=cluster",
}


@dataclass(frozen=True)
class RemoteCluster:
    """With no `kubeconfig`, `problem` says why."""

    name: str
    kubeconfig: Kubeconfig | None
    problem: str | None = None
    tagged: bool = False
    only: tuple[str, ...] | None = None  # the namespaces that its credentials are for

    @property
    def limit(self) -> Names | None:
        return None if self.only is None else Names(self.only)


def read_secret(source: ClusterSource, secret: Json, allowed_commands: Collection[str] | None) -> RemoteCluster | None:
    """None for a Secret that has the source's label and is not a cluster."""
    meta = secret["metadata"]
    name: str = meta["name"]

    def value(key: str, required: bool = True) -> bytes:
        if not (data := base64.b64decode((secret.get("data") or {}).get(key) or "")).strip() and required:
            raise Problem(f"it has no key {quote(key)}")
        return data

    if source == "cluster-api":  # its CA Secrets have the same label and type
        if name != f"{meta['labels'][_CAPI_NAME]}-kubeconfig" or secret.get("type") != "cluster.x-k8s.io/secret":
            return None
        name = meta["labels"][_CAPI_NAME]
    try:
        only = None
        if source == "argocd":
            name = printable(text_of(value("name", False)).strip())[:253] or name
            only = parse_list(text_of(value("namespaces", False)), "its namespaces").patterns or None
            context = _from_argo(name, text_of(value("server")).strip(), value("config"))
        else:
            context = parse_context(value("value" if source == "cluster-api" else "kubeconfig"))
        if name == LOCAL:
            raise Problem(f"{quote(LOCAL)} is the local cluster's name; choose another")
        if (watch := meta.get("annotations", {}).get(WATCH_ANNOTATION, "namespaced")) not in ("tagged", "namespaced"):
            raise Problem(f"{WATCH_ANNOTATION} must be tagged or namespaced")
        return RemoteCluster(name, sanitise(context, allowed_commands), None, watch == "tagged", only)
    except Problem as error:
        return RemoteCluster(name, None, f"Secret {meta['name']}: {error}")


def _from_argo(name: str, server: str, config_json: bytes) -> Context:
    try:
        config = json.loads(config_json)
        tls = {**(config.pop("tlsClientConfig", None) or {})}
    except (ValueError, RecursionError, AttributeError, TypeError):
        raise Problem('its key "config" is not a JSON object') from None
    config.pop("disableCompression", None)
    cluster = {"server": server, "tls-server-name": tls.pop("serverName", None)}
    cluster["certificate-authority-data"] = tls.pop("caData", None)
    user = {"client-certificate-data": tls.pop("certData", None), "client-key-data": tls.pop("keyData", None)}
    user["token"], plugin = config.pop("bearerToken", None), config.pop("execProviderConfig", None)
    if isinstance(plugin, dict) and isinstance(env := plugin.get("env"), dict):
        plugin["env"] = [{"name": name, "value": value} for name, value in env.items()]
    refuse_others({**config, **tls}, ())
    return Context(name, cluster, {**user, "exec": plugin})
