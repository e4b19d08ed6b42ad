"""The command that scopes an operator's own manifests."""

import sys
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from nsgate.cli.flags import Format
from nsgate.cli.teardown import on_cluster
from nsgate.core.base.errors import Problem
from nsgate.core.model import install
from nsgate.core.runtime.options import check_namespace

if TYPE_CHECKING:
    from nsgate.deploy.adopt.read.live import LiveOperator


def _repeated(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=f"{text} May be repeated.")


def _switch(name: str, text: str) -> Any:
    return Option(f"--{name}/--no-{name}", help=text, show_default=False)


def adopt(
    scope: Annotated[str, Option(metavar="NAME", help="The scope that the operator is to follow.")],
    config_out: Annotated[Path, Option(metavar="FILE", help="The scope's config, which also stores these choices.")],
    selector: Annotated[
        str | None, Option(help="The label selector of its member namespaces. A new scope needs this or --on-demand.")
    ] = None,
    on_demand: Annotated[
        bool | None, _switch("on-demand", "Make a namespace a member while it holds one of the operator's objects.")
    ] = None,
    deployment: Annotated[
        list[str] | None, _repeated("NAMESPACE/NAME", "Read the operator from the cluster, in place of manifests.")
    ] = None,
    file: Annotated[
        list[str] | None, Option("--file", "-f", metavar="MANIFESTS", help="Files or directories. Default: stdin.")
    ] = None,
    namespace: Annotated[
        str | None,
        Option("--namespace", "-n", envvar="NSGATE_NAMESPACE", help="Of nsgate itself. Default: nsgate-system."),
    ] = None,
    operator_namespace: Annotated[
        str | None, Option(metavar="NAME", help="Of objects that name none. Default: as their bindings say.")
    ] = None,
    account: Annotated[list[str] | None, _repeated("NAMESPACE/NAME", "Adopt only this ServiceAccount.")] = None,
    namespaced: Annotated[list[str] | None, _repeated("RESOURCE", "Is namespaced, and in the scope.")] = None,
    cluster_scoped: Annotated[list[str] | None, _repeated("RESOURCE", "Is cluster-scoped, so its rules stay.")] = None,
    discover: Annotated[bool, Option("--discover", help="Ask the cluster which kinds are namespaced.")] = False,
    kubeconfig: Annotated[str | None, Option(metavar="FILE", help="For --deployment. Implies --discover.")] = None,
    keep_role: Annotated[list[str] | None, _repeated("NAME", "Leave this ClusterRole bound cluster-wide.")] = None,
    keep_route: Annotated[list[str] | None, _repeated("NAME", "Leave this way out of the scope open.")] = None,
    owns: Annotated[list[str] | None, _repeated("RESOURCE/NAME", "Is the operator's, though not in the input.")] = None,
    own_namespace: Annotated[
        bool | None,
        _switch("own-namespace", "Keep its rights in its own namespace. Default: unless that is default or kube-*."),
    ] = None,
    webhooks: Annotated[bool | None, _switch("webhooks", "Give its webhooks the scope's namespaceSelector.")] = None,
    sharded: Annotated[bool | None, _switch("sharded", "Spread the members over its replicas.")] = None,
    shard_webhooks: Annotated[bool | None, _switch("shard-webhooks", "Shard it even if it serves a webhook.")] = None,
    profile: Annotated[
        str | None, Option(metavar="NAME", help="A known operator's profile, or none. Default: by its images.")
    ] = None,
    forget: Annotated[bool, Option("--forget", help="Drop the stored choices, and take only these flags.")] = False,
    undo: Annotated[bool, Option("--undo", help="Take the adoption out of the config. Reads no manifests.")] = False,
    output: Annotated[Format, Option("--output", "-o", help="Of the report, on stderr.")] = Format.text,
) -> None:
    """Print an operator's manifests with its rights and its view cut down to a scope."""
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
    options = Options(
        scope=scope,
        selector=selector,
        config_out=config_out,
        system_ns=install.DEFAULT_NAMESPACE,
        flags=flags,
        sharded=sharded,
        on_demand=on_demand,
        forget=forget,
        discover=partial(_ask_discovery, kubeconfig) if discover or kubeconfig or deployment else None,
    )
    if deployment:
        text, findings = main.adopt_live(_read_operator(kubeconfig, deployment), options)
    else:
        text, findings = main.adopt(read_manifests(file or ["-"]), options)
    report.save(findings, config_out, with_json=output == Format.json)
    sys.stdout.buffer.write(text.encode())
    sys.stderr.write(report.as_json(findings) if output == Format.json else as_text(findings))


def _read_operator(kubeconfig: str | None, deployments: list[str]) -> "LiveOperator":
    from nsgate.admin.adopt.live_operator import read_operator

    return on_cluster(kubeconfig, install.DEFAULT_NAMESPACE, lambda cluster: read_operator(cluster.api, deployments))


def _ask_discovery(kubeconfig: str | None, groups: Collection[str]) -> dict[str, bool]:
    from nsgate.admin.adopt.served_kinds import served_kinds

    return on_cluster(kubeconfig, install.DEFAULT_NAMESPACE, lambda installed: served_kinds(installed.api, groups))
