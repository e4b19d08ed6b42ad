"""`nsgate kubeconfig`, which points an operator at the proxy by hand. The work is in `admin.kubeconfig`."""

import sys
from functools import partial
from typing import Annotated

from typer import Option

from nsgate.cli.connection import with_nsgate
from nsgate.cli.flags import Kubeconfig, SystemNamespace
from nsgate.core.base.yamlio import dump_yaml
from nsgate.core.kube.client.kubeconfig import POD_ACCOUNT
from nsgate.core.model import install
from nsgate.core.runtime.options import parse_address

_POD_TOKEN = f"{POD_ACCOUNT}/token"


def kubeconfig(
    scope: Annotated[str, Option(metavar="NAME", help="The scope whose namespaces the operator is to see.")],
    kubeconfig: Kubeconfig = None,
    namespace: SystemNamespace = install.DEFAULT_NAMESPACE,
    server: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="Where the operator reaches the proxy. Default: the proxy's Service."),
    ] = None,
    token_file: Annotated[
        str, Option(metavar="PATH", help="The file in the operator's Pod that holds its ServiceAccount token.")
    ] = _POD_TOKEN,
    ca_file: Annotated[
        str | None,
        Option(metavar="PATH", help="The file in the operator's Pod that holds the proxy's CA. Default: embed the CA."),
    ] = None,
) -> None:
    """Print a kubeconfig with which an operator sees only one scope.

    The kubeconfig points at nsgate's proxy, and holds no secret. An operator from `nsgate adopt` does not need it.
    """
    from nsgate.admin.kubeconfig import operator_kubeconfig

    if server:
        parse_address(server, "--server")
    work = partial(operator_kubeconfig, scope_name=scope, server=server, token_file=token_file, ca_file=ca_file)
    sys.stdout.write(dump_yaml(with_nsgate(kubeconfig, namespace, work)))
