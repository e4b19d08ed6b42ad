"""`nsgate kubeconfig`: a kubeconfig with which an operator reaches the proxy in place of the API server."""

import base64

from nsgate.admin.reading.installed import Installed
from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.kubeconfig import Context
from nsgate.core.model import install
from nsgate.core.model.authorities import ca_source
from nsgate.core.model.config import Config


async def operator_kubeconfig(
    installed: Installed, scope_name: str, server: str | None, token_file: str, ca_file: str | None
) -> Json:
    """Builds the kubeconfig for one scope. It holds no secret, as the operator uses the token that its Pod has."""
    config = await installed.config()
    scope = config.scope(scope_name)
    if not scope.viewers:
        raise Problem(f"scope {quote(scope.name)} has no viewers; add the operator's ServiceAccount to them")

    service_host = install.host("proxy", installed.system_ns)
    address = server or f"{service_host}:{install.TLS_PORT}"
    cluster = {"server": f"https://{address}/scopes/{scope.name}"}
    if server:
        cluster["tls-server-name"] = service_host  # the name in the proxy's certificate
    if ca_file:
        cluster["certificate-authority"] = ca_file
    else:
        cas = await _published_cas(installed, config)
        cluster["certificate-authority-data"] = base64.b64encode(cas.encode()).decode()

    viewer_namespaces = {viewer.partition("/")[0] for viewer in scope.viewers}
    namespace = viewer_namespaces.pop() if len(viewer_namespaces) == 1 else None
    return Context("nsgate", cluster, {"tokenFile": token_file}, namespace).document()


async def _published_cas(installed: Installed, config: Config) -> str:
    """Reads the CA bundle that verifies the proxy's certificate, in PEM."""
    data = await installed.config_map_data(install.CONFIG_MAP) or {}
    source = ca_source(config, installed.system_ns, install.CONFIG_MAP, data)
    stored = await installed.api.get(source.kind.path(source.namespace, source.name))
    cas = source.cas_in(stored or {})
    if not cas:
        raise Problem("nsgate's CA is not published yet; wait for the keeper to be ready, and try again")
    return cas
