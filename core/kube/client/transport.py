"""What lies below a request to an API server: TLS settings, the choice of an HTTP proxy, and connection pools."""

import ssl
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp

from nsgate.core.base.errors import Problem
from nsgate.core.kube.client.kubeconfig import Kubeconfig

_LOOPBACK_NETWORKS = ("127.0.0.0/8", "::1")


@contextmanager
def as_file(content: bytes) -> Iterator[str | None]:
    """Yields the path of a temporary file with the content, or None for no content. `ssl` needs keys in files."""
    if not content:
        yield None
        return
    with tempfile.NamedTemporaryFile() as file:
        file.write(content)
        file.flush()
        yield file.name


def tls_context(kubeconfig: Kubeconfig, *, identified: bool = True) -> ssl.SSLContext:
    """Returns the TLS settings for a kubeconfig's server. Without `identified`, they hold no client certificate."""
    trusted = None  # the system's CAs
    if kubeconfig.ca:
        # Empty text would mean the system's CAs. The added space prevents that for a CA with no ASCII in it.
        trusted = kubeconfig.ca.decode("ascii", "ignore") + " "
    try:
        context = ssl.create_default_context(cadata=trusted)
        if identified and kubeconfig.certificate:
            with as_file(kubeconfig.certificate + b"\n" + kubeconfig.key) as path:
                context.load_cert_chain(str(path), password="")  # With no password, OpenSSL would ask the terminal.
    except ssl.SSLError:
        raise Problem("its CA, certificate or key is not usable PEM") from None
    except OSError as error:
        raise Problem(f"its key needs a temporary file: {error.strerror}") from None
    # Many cluster CAs lack the key identifiers that Python 3.13 demands. Chain and host are still checked.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not kubeconfig.verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def offering_http2(tls: ssl.SSLContext) -> ssl.SSLContext:
    """Makes the TLS settings offer HTTP/2, as a `Multiplexer` needs, and returns them."""
    tls.set_alpn_protocols(["h2", "http/1.1"])
    return tls


def proxy_for(url: str) -> str | None:
    """Returns the HTTP proxy for a URL, or None for a direct connection.

    HTTPS_PROXY, HTTP_PROXY and NO_PROXY are read as kubectl reads them: NO_PROXY may hold address ranges, and loopback
    is always reached directly.
    """
    settings = getproxies_environment()
    parts = urlsplit(url)
    proxy = settings.get(parts.scheme)
    if not proxy or parts.hostname == "localhost":
        return None
    exceptions = [entry.strip() for entry in settings.get("no", "").split(",")]
    if "*" in exceptions or _is_in_any_network(parts.hostname or "", (*_LOOPBACK_NETWORKS, *exceptions)):
        return None
    domains = ",".join(entry.removeprefix("*") for entry in exceptions)
    if proxy_bypass_environment(parts.netloc, {"no": domains}):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_in_any_network(host: str, networks: Iterable[str]) -> bool:
    for network in networks:
        with suppress(ValueError):  # The host or the entry is a name, not an IP address.
            if ip_address(host) in ip_network(network, strict=False):
                return True
    return False


def new_session(
    tls: ssl.SSLContext, socket_factory: aiohttp.SocketFactoryType | None = None, **options: Any
) -> aiohttp.ClientSession:
    """Returns an aiohttp session for an API server. `options` go to `aiohttp.ClientSession`."""
    # The pool has no limit, as each watch holds a connection and must not keep the Lease's renewal waiting. The pool
    # reuses connections in turn, so with a long keep-alive a trickle of requests would keep all those of a burst open.
    connector = aiohttp.TCPConnector(limit=0, ssl=tls, keepalive_timeout=3, socket_factory=socket_factory)
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar(), **options)
