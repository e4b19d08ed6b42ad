"""`nsgate cluster`, which manages the remote clusters that the controller serves. The work is in `admin.cluster`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from nsgate.cli.connection import with_nsgate
from nsgate.cli.flags import Format, Kubeconfig, Output, SystemNamespace
from nsgate.cli.printing import show
from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.kubeconfig import own_paths, read_context
from nsgate.core.kube.client.sanitise import sanitise
from nsgate.core.model import install
from nsgate.core.model.clusters import LOCAL
from nsgate.core.runtime.options import check_name

if TYPE_CHECKING:
    from nsgate.admin.reading.installed import Installed

cluster = Typer(
    name="cluster", help="Add, remove and list the remote clusters that the controller serves.", no_args_is_help=True
)


@cluster.command()
def add(
    name: Annotated[str, Argument(help="The name by which handlers, logs and metrics know the remote cluster.")],
    context: Annotated[
        str | None,
        Option(
            metavar="CONTEXT",
            help="The kubeconfig context of the remote cluster. Default: NAME, or with --from the current context.",
        ),
    ] = None,
    source: Annotated[
        Path | None, Option("--from", metavar="FILE", help="The kubeconfig that has that context. Default: your own.")
    ] = None,
    tagged: Annotated[
        bool,
        Option(
            "--tagged",
            help="nsgate labels the objects in the remote cluster too, so watch them by label and not by namespace.",
        ),
    ] = False,
    kubeconfig: Kubeconfig = None,
    namespace: SystemNamespace = install.DEFAULT_NAMESPACE,
) -> None:
    """Add a remote cluster, or replace its credentials.

    Stores one context of a kubeconfig as a Secret in nsgate's namespace.
    """
    from nsgate.admin.cluster import store_cluster

    if check_name(name, "NAME") == LOCAL:
        raise Problem(f"{quote(LOCAL)} is the local cluster's name; choose another")
    paths = str(source) if source else own_paths(kubeconfig)
    default_context = None if source else name
    try:
        chosen = read_context(paths, context or default_context, or_only=True)
        remote = sanitise(chosen, None)
    except Problem as error:
        raise Problem(f"the kubeconfig {paths} cannot be used: {error}") from None

    async def store(installed: "Installed") -> None:
        config = await installed.config()
        existed = await store_cluster(installed, name, chosen, tagged=tagged)
        print(f"{'Updated' if existed else 'Added'} cluster {name}, at {remote.server}.")
        if not config.clusters.enabled:
            print("It is not served until the config says: clusters: {enabled: true}")
        if remote.command:
            program = remote.command.argv[0]
            print(f"Logging in runs a program. Put it in the controller's image, and pass --allow-exec {program}")

    with_nsgate(kubeconfig, namespace, store)


@cluster.command()
def remove(
    name: Annotated[str, Argument(help="The remote cluster's name, as `nsgate cluster list` shows it.")],
    kubeconfig: Kubeconfig = None,
    namespace: SystemNamespace = install.DEFAULT_NAMESPACE,
) -> None:
    """Stop serving a remote cluster.

    Deletes the Secret with its credentials. Nothing changes in the remote cluster.
    """
    from nsgate.admin.cluster import remove_cluster

    async def delete(installed: "Installed") -> None:
        await remove_cluster(installed, check_name(name, "NAME"))
        print(f"Removed cluster {name} from {installed.cluster_title}.")

    with_nsgate(kubeconfig, namespace, delete)


@cluster.command("list")
def list_(
    kubeconfig: Kubeconfig = None, namespace: SystemNamespace = install.DEFAULT_NAMESPACE, output: Output = Format.text
) -> None:
    """List the remote clusters, and what is wrong with their Secrets.

    Does not contact the remote clusters.
    """
    from nsgate.admin.cluster import list_clusters

    async def read(installed: "Installed") -> list[Json]:
        return await list_clusters(installed, await installed.config())

    show(with_nsgate(kubeconfig, namespace, read), output, "There are no clusters.")
