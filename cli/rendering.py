"""The commands that write manifests: nsgate's own, and an operator's."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from nsgate.cli.flags import ConfigFiles, Kubeconfig, SystemNamespace
from nsgate.cli.tables import warn
from nsgate.cli.teardown import on_cluster
from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.files import read_text
from nsgate.core.base.logs import printable
from nsgate.core.base.yamlio import dump_yaml
from nsgate.core.model import install
from nsgate.core.model.configfile import MAX_BYTES, read_config
from nsgate.core.runtime.options import check_namespace
from nsgate.deploy.render import engine
from nsgate.deploy.render.manifests import render, render_namespaced, render_remote, too_large
from nsgate.deploy.render.values import DEFAULT_IMAGE, Values, read_values


def _values(file: str | None, image: str | None) -> Values:
    if image is not None and image.split() != [image]:
        raise Problem(f"--image: {quote(image)} is not an image reference")
    return (read_values(file) if file else Values()).model_copy(update={"image": image} if image else {})


def manifests(
    file: ConfigFiles,
    namespace: SystemNamespace = install.DEFAULT_NAMESPACE,
    image: Annotated[str | None, Option(metavar="REF", help=f"Of every process. Default: {DEFAULT_IMAGE}.")] = None,
    values: Annotated[str | None, Option(metavar="FILE", help="The values that the Helm chart takes.")] = None,
    namespaced: Annotated[
        bool, Option("--namespaced", help="The controller alone, for fixed lists, with nothing cluster-scoped.")
    ] = False,
    remote: Annotated[bool, Option("--remote", help="Only the account that a controller elsewhere needs.")] = False,
    cert_manager: Annotated[bool, Option("--cert-manager", help="Have cert-manager issue the certificates.")] = False,
    external_certificates: Annotated[
        bool, Option("--external-certificates", help="You supply the certificate and the caBundle.")
    ] = False,
    ca_bundle: Annotated[
        str | None, Option(metavar="FILE", help="With --external-certificates: the CAs, in PEM, for every caBundle.")
    ] = None,
    policy_version: Annotated[
        str | None, Option(help="For engine: policy: v1, v1beta1, or auto to ask the cluster.")
    ] = None,
    kubernetes_version: Annotated[
        str | None, Option(metavar="1.N", help="Chooses --policy-version: v1 from 1.36. Default: 1.34.")
    ] = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Print the YAML that installs nsgate for a config."""
    given = _values(values, image)
    cert_manager |= given.cert_manager.enabled
    if namespaced + remote + cert_manager + external_certificates > 1:
        raise Problem("choose one of --namespaced, --remote, --cert-manager and --external-certificates")
    if ca_bundle and not external_certificates:
        raise Problem("--ca-bundle goes with --external-certificates")
    if policy_version not in (*engine.VERSIONS, "auto", None):
        raise Problem(f"--policy-version: {quote(policy_version)} is not {' or '.join(engine.VERSIONS)}, or auto")
    config, system_ns = read_config(*file), check_namespace(namespace)
    version = engine.version_for(kubernetes_version or "1.34")
    if policy_version == "auto" and any(scope.engine == "policy" for scope in config.scopes):
        policy_version = on_cluster(kubeconfig, namespace, lambda installed: installed.policy_version())
    if remote or namespaced:
        objects = render_remote(config, system_ns) if remote else render_namespaced(config, system_ns, given)
    else:
        objects = render(
            config,
            system_ns,
            given,
            certificates="cert-manager" if cert_manager else "external" if external_certificates else "keeper",
            ca_bundle=_read_cas(ca_bundle) if ca_bundle else b"",
            policy_version=policy_version or version,
        )
    sys.stdout.write(dump_yaml(*objects))
    for warning in (*config.warnings(), *too_large(objects)):
        warn(warning)


def _read_cas(path: str) -> bytes:
    """Only the certificates: the file may hold a key as well."""
    from nsgate.certs.issue import pem
    from nsgate.certs.renew import certificates

    if not (found := certificates(read_text(path, MAX_BYTES).encode())):
        raise Problem(f"--ca-bundle: {path} holds no certificate in PEM")
    return pem(found)


def chart(
    file: ConfigFiles,
    directory: Path,
    image: Annotated[str | None, Option(metavar="REF", help="The chart's default image.")] = None,
) -> None:
    """Write a Helm chart that installs nsgate for a config."""
    from nsgate.deploy.render.chart import write_chart

    write_chart(config := read_config(*file), _values(None, image), directory)
    for warning in config.warnings():
        warn(warning)
    command = f"helm upgrade --install nsgate {shlex.quote(str(directory))} -n nsgate-system --create-namespace"
    print(f"Wrote the chart. Install it with: {command}")


def _repeated(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=f"{text} May be repeated.")


def adopt(
    scope: Annotated[str, Option(metavar="NAME", help="The scope that the operator is to follow.")],
    selector: Annotated[str, Option(help="The label selector of its member namespaces.")],
    config_out: Annotated[Path, Option(metavar="FILE", help="Where to write the scope's config.")],
    file: Annotated[
        list[str] | None, Option("--file", "-f", metavar="MANIFESTS", help="Files or directories. Default: stdin.")
    ] = None,
    namespace: SystemNamespace = install.DEFAULT_NAMESPACE,
    operator_namespace: Annotated[
        str | None, Option(metavar="NAME", help="Of objects that name none. Default: as their bindings say.")
    ] = None,
    account: Annotated[list[str] | None, _repeated("NAMESPACE/NAME", "Adopt only this ServiceAccount.")] = None,
    namespaced: Annotated[list[str] | None, _repeated("RESOURCE", "Is namespaced, and in the scope.")] = None,
    cluster_scoped: Annotated[list[str] | None, _repeated("RESOURCE", "Is cluster-scoped, so its rules stay.")] = None,
    keep_role: Annotated[list[str] | None, _repeated("NAME", "Leave this ClusterRole bound cluster-wide.")] = None,
    own_namespace: Annotated[
        bool, Option("--own-namespace", help="Keep all its rights in its own namespace, which it then serves too.")
    ] = False,
    webhooks: Annotated[bool, Option("--webhooks", help="Give its webhooks the scope's namespaceSelector.")] = False,
    sharded: Annotated[bool, Option("--sharded", help="Spread the members over its replicas.")] = False,
) -> None:
    """Print an operator's manifests with its rights and its view cut down to a scope."""
    from nsgate.deploy.adopt.documents import read_manifests
    from nsgate.deploy.adopt.main import Wishes, adopt

    if not file and sys.stdin.isatty():
        raise Problem("pipe the operator's manifests in, or name them with -f")
    lists = (tuple(each or ()) for each in (account, namespaced, cluster_scoped, keep_role))
    home = operator_namespace and check_namespace(operator_namespace, "--operator-namespace")
    wishes = Wishes(scope, selector, check_namespace(namespace), home, own_namespace, webhooks, sharded, *lists)
    text, report = adopt(read_manifests(file or ["-"]), wishes, config_out)
    sys.stdout.buffer.write(text.encode())
    print(*map(printable, report), sep="\n", file=sys.stderr)


COMMANDS: list[Any] = [adopt, manifests, chart]
