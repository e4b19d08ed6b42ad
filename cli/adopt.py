"""`nsgate adopt`, which rewrites an operator's manifests so that the operator works only within a scope.

This module holds the flags and the printing. The rewriting is in `deploy.adopt`.
"""

import sys
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from nsgate.cli.connection import with_cluster
from nsgate.cli.flags import Format
from nsgate.core.base.errors import Problem
from nsgate.core.model import install
from nsgate.core.runtime.options import check_namespace

if TYPE_CHECKING:
    from nsgate.admin.reading.served import Served
    from nsgate.deploy.adopt.options import Discover


def _repeated(metavar: str, text: str) -> Any:
    """A flag that may be given several times. `text` is its help."""
    return Option(metavar=metavar, help=f"{text} May be repeated.")


def _switch(name: str, text: str) -> Any:
    """A flag with a `--no-` form. If neither form is given, the choice stored by an earlier run applies."""
    return Option(f"--{name}/--no-{name}", help=text, show_default=False)


def adopt(
    scope: Annotated[str, Option(metavar="NAME", help="The scope to put the operator in. It is created if it is new.")],
    config_out: Annotated[
        Path,
        Option(metavar="FILE", help="The config file to write the scope to. It also stores your flags for later runs."),
    ],
    selector: Annotated[
        str | None,
        Option(
            metavar="SELECTOR",
            help="The label selector of the namespaces to serve, such as ray.io/enabled=true. "
            "A new scope needs this flag or --on-demand.",
        ),
    ] = None,
    on_demand: Annotated[
        bool | None,
        _switch("on-demand", "Serve a namespace while it holds one of the operator's objects, with no label needed."),
    ] = None,
    deployment: Annotated[
        list[str] | None,
        _repeated("NAMESPACE/NAME", "Read the operator with this Deployment from the cluster, in place of manifests."),
    ] = None,
    file: Annotated[
        list[str] | None,
        Option(
            "--file",
            "-f",
            metavar="MANIFESTS",
            help="A file or directory with the operator's manifests. May be repeated. Default: stdin.",
        ),
    ] = None,
    namespace: Annotated[
        str | None,
        Option(
            "--namespace",
            "-n",
            envvar="NSGATE_NAMESPACE",
            metavar="NAME",
            help="The namespace that nsgate runs in. Default: nsgate-system.",
        ),
    ] = None,
    operator_namespace: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The namespace for manifests that name none. Default: the one that the operator's bindings name.",
        ),
    ] = None,
    account: Annotated[
        list[str] | None, _repeated("NAMESPACE/NAME", "Adopt only this ServiceAccount, and leave the others alone.")
    ] = None,
    namespaced: Annotated[
        list[str] | None, _repeated("RESOURCE", "Treat this resource as namespaced, and add it to the scope.")
    ] = None,
    cluster_scoped: Annotated[
        list[str] | None,
        _repeated("RESOURCE", "Treat this resource as cluster-scoped, so that the operator keeps its rights to it."),
    ] = None,
    discover: Annotated[bool, Option("--discover", help="Ask the cluster which resources are namespaced.")] = False,
    kubeconfig: Annotated[
        str | None, Option(metavar="FILE", help="The kubeconfig for --deployment and --discover. Implies --discover.")
    ] = None,
    keep_role: Annotated[
        list[str] | None, _repeated("NAME", "Leave this ClusterRole bound to the operator in the whole cluster.")
    ] = None,
    keep_route: Annotated[
        list[str] | None,
        _repeated("NAME", "Keep this route open: a cluster-wide right that leads out of the scope, such as volumes."),
    ] = None,
    owns: Annotated[
        list[str] | None,
        _repeated("RESOURCE/NAME", "Let the operator write this cluster-scoped object, which its manifests lack."),
    ] = None,
    own_namespace: Annotated[
        bool | None,
        _switch(
            "own-namespace",
            "Let the operator keep its rights in the namespace that it runs in. "
            "Default: yes, unless that namespace is default or kube-*.",
        ),
    ] = None,
    webhooks: Annotated[
        bool | None,
        _switch("webhooks", "Have the operator's admission webhooks called only in the scope's namespaces."),
    ] = None,
    sharded: Annotated[
        bool | None, _switch("sharded", "Let every replica of the operator work, each on a share of the namespaces.")
    ] = None,
    shard_webhooks: Annotated[
        bool | None, _switch("shard-webhooks", "Allow --sharded although the operator serves an admission webhook.")
    ] = None,
    profile: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help='Use the ready-made choices for this known operator, or "none". Default: chosen by the images.',
        ),
    ] = None,
    forget: Annotated[
        bool, Option("--forget", help="Drop the flags stored by earlier runs, and use only these.")
    ] = False,
    undo: Annotated[
        bool, Option("--undo", help="Remove the operator from the config, and print the steps that restore it.")
    ] = False,
    output: Annotated[
        Format, Option("--output", "-o", help="The format of the report, which goes to stderr.")
    ] = Format.text,
) -> None:
    """Limit an existing operator to the namespaces of a scope.

    Reads the operator's manifests, and prints them with fewer rights. Writes the scope to --config-out, and a report
    to stderr. Changes nothing in a cluster: apply the output of `nsgate manifests` first, and then this output.
    """
    from nsgate.deploy.adopt import main
    from nsgate.deploy.adopt.options import Options, read_flags
    from nsgate.deploy.adopt.read.files import read_manifests
    from nsgate.deploy.adopt.report import output as report
    from nsgate.deploy.adopt.report.text import as_text
    from nsgate.deploy.adopt.undo import undo_adoption

    flags = read_flags(
        {
            "profile": profile,
            "namespace": None if namespace is None else check_namespace(namespace),
            "operatorNamespace": operator_namespace,
            "ownNamespace": own_namespace,
            "webhooks": webhooks,
            "shardWebhooks": shard_webhooks,
            "accounts": account,
            "namespaced": namespaced,
            "clusterScoped": cluster_scoped,
            "keepRoles": keep_role,
            "keepRoutes": keep_route,
            "owns": owns,
        }
    )
    if undo:
        print(*undo_adoption(config_out, scope, flags.accounts), sep="\n", file=sys.stderr)
        return
    if file and deployment:
        raise Problem("-f and --deployment both say what to adopt; keep one")
    if not file and not deployment and sys.stdin.isatty():
        raise Problem("pipe the operator's manifests in, or name them with -f, or name its --deployment")

    uses_cluster = discover or kubeconfig or deployment
    options = Options(
        scope=scope,
        selector=selector,
        config_out=config_out,
        system_ns=install.DEFAULT_NAMESPACE,
        flags=flags,
        sharded=sharded,
        on_demand=on_demand,
        forget=forget,
        discover=_discovery(kubeconfig) if uses_cluster else None,
    )
    if deployment:
        from nsgate.admin.adopt import read_operator

        operator = with_cluster(kubeconfig, lambda api: read_operator(api, deployment))
        text, findings = main.adopt_live(operator, options)
    else:
        text, findings = main.adopt(read_manifests(file or ["-"]), options)

    as_json = output == Format.json
    report.save(findings, config_out, with_json=as_json)
    sys.stdout.buffer.write(text.encode())
    sys.stderr.write(report.as_json(findings) if as_json else as_text(findings))


def _discovery(kubeconfig: str | None) -> "Discover":
    """Returns a function that says which resources of some API groups are namespaced. It asks the cluster only once."""
    from nsgate.admin.adopt import ask_discovery

    @cache
    def served() -> "Served":
        return with_cluster(kubeconfig, ask_discovery)

    def discover(groups: Collection[str]) -> dict[str, bool]:
        return served().namespaced_by_resource(groups)

    return discover
