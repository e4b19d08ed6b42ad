"""Reads the Secrets that stand for other clusters, which the controller then serves.

Besides nsgate's own format, it reads those of multicluster-runtime, Cluster API and Argo CD. Whoever can write such a
Secret is not trusted with the controller's files or commands, so every kubeconfig passes through `sanitise`.
"""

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

LOCAL = "local"  # the name of the cluster that nsgate runs in
LABEL = "nsgate.dev/cluster"
WATCH_ANNOTATION = "nsgate.dev/watch"
_CLUSTER_API_LABEL = "cluster.x-k8s.io/cluster-name"
_MAX_NAME_LENGTH = 253

# The label selector that finds each source's Secrets.
SELECTORS: dict[ClusterSource, str] = {
    "nsgate": f"{LABEL}=true",
    "multicluster-runtime": "sigs.k8s.io/multicluster-runtime-kubeconfig=true",
    "cluster-api": _CLUSTER_API_LABEL,
    "argocd": "argocd.argoproj.io/secret-type=cluster",
}


@dataclass(frozen=True)
class RemoteCluster:
    """Another cluster. If its Secret cannot be used, `kubeconfig` is None and `problem` says why."""

    name: str
    kubeconfig: Kubeconfig | None
    problem: str | None = None
    tagged: bool = False  # nsgate is installed there too, so its tags can be watched
    only: tuple[str, ...] | None = None  # the namespaces that its credentials are for, if not all

    @property
    def limit(self) -> Names | None:
        """`only`, compiled for matching."""
        return None if self.only is None else Names(self.only)


def read_secret(source: ClusterSource, secret: Json, allowed_commands: Collection[str] | None) -> RemoteCluster | None:
    """The cluster that a Secret stands for, or None if the Secret has the source's label and yet is no cluster."""
    meta = secret["metadata"]
    name: str = meta["name"]
    if source == "cluster-api":
        name = meta["labels"][_CLUSTER_API_LABEL]
        # Cluster API's CA Secrets have the same label and type.
        if meta["name"] != f"{name}-kubeconfig" or secret.get("type") != "cluster.x-k8s.io/secret":
            return None
    try:
        only = None
        if source == "argocd":
            name = _argo_name(secret) or name
            listed = parse_list(text_of(_value(secret, "namespaces")), "its namespaces")
            only = listed.patterns or None
            context = _argo_context(name, secret)
        else:
            key = "value" if source == "cluster-api" else "kubeconfig"
            context = parse_context(_required_value(secret, key))
        if name == LOCAL:
            raise Problem(f"{quote(LOCAL)} is the local cluster's name; choose another")
        tagged = _watches_tags(meta)
        return RemoteCluster(name, sanitise(context, allowed_commands), tagged=tagged, only=only)
    except Problem as error:
        return RemoteCluster(name, None, f"Secret {meta['name']}: {error}")


def _value(secret: Json, key: str) -> bytes:
    data = secret.get("data") or {}
    return base64.b64decode(data.get(key) or "")


def _required_value(secret: Json, key: str) -> bytes:
    value = _value(secret, key)
    if not value.strip():
        raise Problem(f"it has no key {quote(key)}")
    return value


def _watches_tags(meta: Json) -> bool:
    watch = meta.get("annotations", {}).get(WATCH_ANNOTATION, "namespaced")
    if watch not in ("tagged", "namespaced"):
        raise Problem(f"{WATCH_ANNOTATION} must be tagged or namespaced")
    return bool(watch == "tagged")


def _argo_name(secret: Json) -> str:
    name = text_of(_value(secret, "name")).strip()
    return printable(name)[:_MAX_NAME_LENGTH]


def _argo_context(name: str, secret: Json) -> Context:
    """Translates Argo CD's settings into a kubeconfig's. Each known key is taken out, and any left is refused."""
    server = text_of(_required_value(secret, "server")).strip()
    config_json = _required_value(secret, "config")
    try:
        config = json.loads(config_json)
        tls = {**(config.pop("tlsClientConfig", None) or {})}
    except (ValueError, RecursionError, AttributeError, TypeError):
        raise Problem('its key "config" is not a JSON object') from None

    plugin = config.pop("execProviderConfig", None)
    if isinstance(plugin, dict) and isinstance(plugin.get("env"), dict):
        plugin["env"] = [{"name": variable, "value": value} for variable, value in plugin["env"].items()]
    cluster = {
        "server": server,
        "tls-server-name": tls.pop("serverName", None),
        "certificate-authority-data": tls.pop("caData", None),
    }
    user = {
        "client-certificate-data": tls.pop("certData", None),
        "client-key-data": tls.pop("keyData", None),
        "token": config.pop("bearerToken", None),
        "exec": plugin,
    }
    config.pop("disableCompression", None)
    refuse_others({**config, **tls}, ())
    return Context(name, cluster, user)
