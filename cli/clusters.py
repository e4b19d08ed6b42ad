"""`nsgate cluster`: the Secrets that stand for remote clusters."""

import base64
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option, Typer

from nsgate.cli.flags import Format, Kubeconfig, Output, SystemNamespace
from nsgate.cli.tables import show
from nsgate.cli.teardown import on_cluster
from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json, dump_yaml
from nsgate.core.kube.client.kubeconfig import own_paths, read_context
from nsgate.core.kube.client.sanitise import sanitise
from nsgate.core.kube.kinds import SECRETS
from nsgate.core.model import install
from nsgate.core.model.clusters import LABEL, LOCAL, WATCH_ANNOTATION
from nsgate.core.runtime.options import check_name

if TYPE_CHECKING:
    from nsgate.admin.reading.installed import Installed

cluster = Typer(name="cluster", help="Add, remove and list remote clusters.", no_args_is_help=True)


@cluster.command()
def add(
    name: str,
    context: Annotated[
        str | None, Option(help="The remote cluster's context. Default: NAME, or --from's current.")
    ] = None,
    source: Annotated[
        Path | None, Option("--from", metavar="FILE", help="The kubeconfig with that context. Default: your own.")
    ] = None,
    tagged: Annotated[bool, Option("--tagged", help="nsgate is installed there: watch by tag.")] = False,
    kubeconfig: Kubeconfig = None,
    namespace: SystemNamespace = install.DEFAULT_NAMESPACE,
) -> None:
    """Store one context's credentials as a cluster, or replace them."""
    if check_name(name, "NAME") == LOCAL:
        raise Problem(f"{quote(LOCAL)} is the local cluster's name; choose another")
    paths = str(source) if source else own_paths(kubeconfig)
    try:
        chosen = read_context(paths, context or (None if source else name), or_only=True)
        remote = sanitise(chosen, None)
    except Problem as error:
        raise Problem(f"the kubeconfig {paths} cannot be used: {error}") from None
    text = dump_yaml(chosen._replace(name=name).document())
    meta = {
        "name": name,
        "labels": {LABEL: "true"},
        "annotations": {WATCH_ANNOTATION: "tagged" if tagged else "namespaced"},
    }
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": meta,
        "data": {"kubeconfig": base64.b64encode(text.encode()).decode()},
    }

    async def store(installed: "Installed") -> None:
        enabled, before = (await installed.config()).clusters.enabled, await _stored(installed, name)
        await installed.api.apply(SECRETS.path(namespace, name), secret)
        print(f"{'Updated' if before else 'Added'} cluster {name}, at {remote.server}.")
        if not enabled:
            print("It is not served until the config says: clusters: {enabled: true}")
        if remote.command:
            print(f"The controller needs that command, and --allow-exec {remote.command.argv[0]}")

    on_cluster(kubeconfig, namespace, store)


@cluster.command()
def remove(name: str, kubeconfig: Kubeconfig = None, namespace: SystemNamespace = install.DEFAULT_NAMESPACE) -> None:
    """Delete a cluster's Secret. Nothing changes in that cluster."""

    async def delete(installed: "Installed") -> None:
        if not (secret := await _stored(installed, check_name(name, "NAME"))):
            raise Problem(f"there is no Secret {quote(name)}; see `nsgate cluster list`")
        await installed.api.delete(SECRETS.path(namespace, name), secret["metadata"]["uid"])
        print(f"Removed cluster {name} from {installed.place}.")

    on_cluster(kubeconfig, namespace, delete)


@cluster.command("list")
def list_(
    kubeconfig: Kubeconfig = None, namespace: SystemNamespace = install.DEFAULT_NAMESPACE, output: Output = Format.text
) -> None:
    """List the clusters' Secrets, and what is wrong with any. It does not contact them."""

    async def read(installed: "Installed") -> list[Json]:
        return await installed.clusters(await installed.config())

    show(on_cluster(kubeconfig, namespace, read), output, "There are no clusters.")


async def _stored(installed: "Installed", name: str) -> Json | None:
    secret = await installed.api.get(SECRETS.path(installed.system_ns, name))
    if secret and secret["metadata"].get("labels", {}).get(LABEL) != "true":
        raise Problem(f"Secret {quote(name)} is not labelled {LABEL}=true, so it is someone else's; it is left alone")
    return secret


COMMANDS: list[Any] = [cluster]
