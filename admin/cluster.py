"""`nsgate cluster`: adds, lists and removes the controller's remote clusters. Each is a kubeconfig in a Secret."""

import base64

from kubernetes_asyncio.client import V1Secret

from nsgate.admin.reading.installed import Installed
from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json, dump_yaml
from nsgate.core.kube.client.kubeconfig import Context
from nsgate.core.kube.errors import ObjectMissing
from nsgate.core.kube.kinds import SECRETS
from nsgate.core.model.clusters import LABEL, SELECTORS, WATCH_ANNOTATION, read_secret
from nsgate.core.model.config import Config


async def store_cluster(installed: Installed, name: str, context: Context, *, tagged: bool) -> bool:
    """Stores a kubeconfig context as the remote cluster `name`. Returns whether that cluster existed before."""
    existed = await _read_own_secret(installed, name) is not None
    kubeconfig = dump_yaml(context._replace(name=name).document())
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {
            "name": name,
            "labels": {LABEL: "true"},
            "annotations": {WATCH_ANNOTATION: "tagged" if tagged else "namespaced"},
        },
        "data": {"kubeconfig": base64.b64encode(kubeconfig.encode()).decode()},
    }
    await installed.api.apply(SECRETS.path(installed.system_ns, name), secret)
    return existed


async def remove_cluster(installed: Installed, name: str) -> None:
    secret = await _read_own_secret(installed, name)
    if not secret:
        raise Problem(f"there is no Secret {quote(name)}; see `nsgate cluster list`")
    await installed.api.delete(SECRETS.path(installed.system_ns, name), secret.metadata.uid)


async def list_clusters(installed: Installed, config: Config) -> list[Json]:
    """Returns a row for each remote cluster's Secret, with the reason why the cluster cannot be served, if any."""
    rows = []
    names = set()
    for source, namespace in config.clusters.secret_namespaces(installed.system_ns):
        async for secret in installed.api.items(SECRETS.path(namespace), {"labelSelector": SELECTORS[source]}):
            remote = read_secret(source, secret, allowed_commands=None)
            if not remote:
                continue
            problem = remote.problem or None
            if not problem and remote.name in names:
                problem = "another cluster has this name"
            if not problem and not config.clusters.enabled:
                problem = "the config does not say clusters: {enabled: true}"
            names.add(remote.name)
            rows.append(
                {
                    "name": remote.name,
                    "source": source,
                    "server": remote.kubeconfig.server if remote.kubeconfig else None,
                    "watch": "tagged" if remote.tagged else "namespaced",
                    "problem": problem,
                }
            )
    return rows


async def _read_own_secret(installed: Installed, name: str) -> V1Secret | None:
    """Reads a remote cluster's Secret, if it exists. Raises a Problem if that Secret lacks nsgate's cluster label."""
    try:
        secret = await installed.core.read_namespaced_secret(name, installed.system_ns)
    except ObjectMissing:
        return None
    labels = secret.metadata.labels or {}
    if labels.get(LABEL) != "true":
        raise Problem(f"Secret {quote(name)} is not labelled {LABEL}=true, so it is someone else's; it is left alone")
    return secret
