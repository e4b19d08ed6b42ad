"""`nsgate manifests` and `nsgate chart`, which write nsgate's own install. The work is in `deploy.render`."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from nsgate.cli.connection import with_cluster
from nsgate.cli.flags import ConfigFiles, Kubeconfig, SystemNamespace
from nsgate.cli.printing import warn
from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.files import read_text
from nsgate.core.base.yamlio import dump_yaml
from nsgate.core.model import install
from nsgate.core.model.configfile import MAX_BYTES, read_config
from nsgate.core.runtime.options import check_namespace

if TYPE_CHECKING:
    from nsgate.deploy.render.values import Values


def manifests(
    file: ConfigFiles,
    namespace: SystemNamespace = install.DEFAULT_NAMESPACE,
    image: Annotated[
        str | None, Option(metavar="REF", help=f"The container image of nsgate. Default: {install.DEFAULT_IMAGE}.")
    ] = None,
    values: Annotated[
        str | None, Option(metavar="FILE", help="A file with the values that the Helm chart takes, such as resources.")
    ] = None,
    namespaced: Annotated[
        bool,
        Option(
            "--namespaced",
            help="Install only the controller, with no cluster-scoped object. The scopes must list their namespaces.",
        ),
    ] = False,
    remote: Annotated[
        bool,
        Option("--remote", help="Print only the account with which a controller in another cluster serves this one."),
    ] = False,
    cert_manager: Annotated[
        bool, Option("--cert-manager", help="Have cert-manager issue the certificates, in place of nsgate.")
    ] = False,
    external_certificates: Annotated[
        bool, Option("--external-certificates", help="Issue no certificates: you supply the certificate and its CA.")
    ] = False,
    ca_bundle: Annotated[
        str | None,
        Option(metavar="FILE", help="With --external-certificates: a PEM file with the CAs that clients are to trust."),
    ] = None,
    policy_version: Annotated[
        str | None,
        Option(
            metavar="VERSION",
            help="For scopes with `engine: policy`: the API version of MutatingAdmissionPolicies. "
            "One of v1, v1beta1, or auto to ask the cluster.",
        ),
    ] = None,
    kubernetes_version: Annotated[
        str | None,
        Option(
            metavar="1.N",
            help="The cluster's version. From 1.36 on, --policy-version defaults to v1. Default: 1.34.",
        ),
    ] = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Print the YAML that installs nsgate for a config.

    The output has only the processes and the rights that the config needs. Apply it again after each change of the
    config.
    """
    from nsgate.deploy.render import policy_engine
    from nsgate.deploy.render.manifests import Certificates, render, render_namespaced, render_remote, too_large

    given_values = _read_values(values, image)
    cert_manager |= given_values.cert_manager.enabled
    if sum([namespaced, remote, cert_manager, external_certificates]) > 1:
        raise Problem("choose one of --namespaced, --remote, --cert-manager and --external-certificates")
    if ca_bundle and not external_certificates:
        raise Problem("--ca-bundle goes with --external-certificates")
    if policy_version not in (*policy_engine.VERSIONS, "auto", None):
        known = " or ".join(policy_engine.VERSIONS)
        raise Problem(f"--policy-version: {quote(policy_version)} is not {known}, or auto")

    config = read_config(*file)
    system_ns = check_namespace(namespace)
    default_policy_version = policy_engine.version_for(kubernetes_version or "1.34")
    if policy_version == "auto" and any(scope.engine == "policy" for scope in config.scopes):
        from nsgate.admin.reading.served import served_policy_version

        policy_version = with_cluster(kubeconfig, served_policy_version)

    if remote:
        objects = render_remote(config, system_ns)
    elif namespaced:
        objects = render_namespaced(config, system_ns, given_values)
    else:
        cas = _read_cas(ca_bundle) if ca_bundle else b""
        objects = render(
            config,
            system_ns,
            given_values,
            certificates=Certificates(_issuer(cert_manager, external_certificates), cas),
            policy_version=policy_version or default_policy_version,
        )
    sys.stdout.write(dump_yaml(*objects))
    for warning in (*config.warnings(), *too_large(objects)):
        warn(warning)


def chart(
    file: ConfigFiles,
    directory: Annotated[Path, Argument(help="The directory to write the chart to.")],
    image: Annotated[
        str | None, Option(metavar="REF", help="The container image of nsgate, as the chart's default value.")
    ] = None,
) -> None:
    """Write a Helm chart that installs nsgate for a config."""
    from nsgate.deploy.render.chart import write_chart

    config = read_config(*file)
    write_chart(config, _read_values(None, image), directory)
    for warning in config.warnings():
        warn(warning)
    command = f"helm upgrade --install nsgate {shlex.quote(str(directory))} -n nsgate-system --create-namespace"
    print(f"Wrote the chart. Install it with: {command}")


def _read_values(file: str | None, image: str | None) -> "Values":
    """Reads the file of `--values`, if there is one. `--image` overrides the image in that file."""
    from nsgate.deploy.render.values import Values, read_values

    if image is not None and image.split() != [image]:  # the image is empty, or has whitespace
        raise Problem(f"--image: {quote(image)} is not an image reference")
    values = read_values(file) if file else Values()
    return values.model_copy(update={"image": image}) if image else values


def _issuer(cert_manager: bool, external: bool) -> Literal["cert-manager", "external", "keeper"]:
    if cert_manager:
        return "cert-manager"
    return "external" if external else "keeper"


def _read_cas(path: str) -> bytes:
    """Returns only the certificates in a PEM file, as the file may hold a private key as well."""
    from nsgate.certs.issue import pem
    from nsgate.certs.renew import certificates

    found = certificates(read_text(path, MAX_BYTES).encode())
    if not found:
        raise Problem(f"--ca-bundle: {path} holds no certificate in PEM")
    return pem(found)
