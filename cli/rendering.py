"""The commands that write manifests: nsgate's own, and an operator's."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from nsgate.cli.adopt import adopt
from nsgate.cli.flags import ConfigFiles, Kubeconfig, SystemNamespace
from nsgate.cli.tables import warn
from nsgate.cli.teardown import on_cluster
from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.files import read_text
from nsgate.core.base.yamlio import dump_yaml
from nsgate.core.model import install
from nsgate.core.model.configfile import MAX_BYTES, read_config
from nsgate.core.runtime.options import check_namespace
from nsgate.deploy.render import policy_engine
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
    if policy_version not in (*policy_engine.VERSIONS, "auto", None):
        raise Problem(
            f"--policy-version: {quote(policy_version)} is not {' or '.join(policy_engine.VERSIONS)}, or auto"
        )
    config, system_ns = read_config(*file), check_namespace(namespace)
    version = policy_engine.version_for(kubernetes_version or "1.34")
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


COMMANDS: list[Any] = [adopt, manifests, chart]
