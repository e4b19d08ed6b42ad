"""The kubeconfig that points an operator at the proxy."""

import base64
from typing import TYPE_CHECKING

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.kubeconfig import POD_ACCOUNT, Context
from nsgate.core.model import install
from nsgate.core.model.authorities import ca_source
from nsgate.core.model.config import Config

if TYPE_CHECKING:
    from nsgate.admin.reading.installed import Installed

POD_TOKEN = f"{POD_ACCOUNT}/token"


async def operator_kubeconfig(
    installed: "Installed", scope_name: str, server: str | None, token_file: str, ca_file: str | None
) -> Json:
    """It holds no secret: the operator uses the token that its pod already has."""
    config = await installed.config()
    scope = config.scope(scope_name)
    if not scope.viewers:
        raise Problem(f"scope {quote(scope.name)} has no viewers; add the operator's ServiceAccount to them")
    host = install.host("proxy", installed.system_ns)
    cluster = {"server": f"https://{server or f'{host}:{install.TLS_PORT}'}/scopes/{scope.name}"}
    if server:
        cluster["tls-server-name"] = host
    if ca_file:
        cluster["certificate-authority"] = ca_file
    else:
        cas = await _published_cas(installed, config)
        cluster["certificate-authority-data"] = base64.b64encode(cas.encode()).decode()
    namespaces = {viewer.partition("/")[0] for viewer in scope.viewers}
    namespace = namespaces.pop() if len(namespaces) == 1 else None
    return Context("nsgate", cluster, {"tokenFile": token_file}, namespace).document()


async def _published_cas(installed: "Installed", config: Config) -> str:
    data = await installed.data(install.CONFIG_MAP) or {}
    source = ca_source(config, installed.system_ns, install.CONFIG_MAP, data)
    holder = await installed.api.get(source.kind.path(source.namespace, source.name))
    if not (cas := source.cas_in(holder or {})):
        raise Problem("nsgate's CA is not published yet; wait for the keeper to be ready, and try again")
    return cas
