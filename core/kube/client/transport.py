"""TLS and connection pools, for reaching an API server."""

import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp

from nsgate.core.base.errors import Problem
from nsgate.core.kube.client.kubeconfig import Kubeconfig


@contextmanager
def as_file(content: bytes) -> Iterator[str | None]:
    """For what takes keys from files only, as OpenSSL does. No content needs no file."""
    if not content:
        yield None
        return
    with tempfile.NamedTemporaryFile() as file:
        file.write(content)
        file.flush()
        yield file.name


def tls_context(kubeconfig: Kubeconfig, *, identified: bool = True) -> ssl.SSLContext:
    """Unless `identified`, it presents no client certificate."""
    try:
        # The space keeps a CA that holds no ASCII at all from meaning "trust the system's".
        context = ssl.create_default_context(
            cadata=kubeconfig.ca.decode("ascii", "ignore") + " " if kubeconfig.ca else None
        )
        if identified and kubeconfig.certificate:
            with as_file(kubeconfig.certificate + b"\n" + kubeconfig.key) as pair:
                context.load_cert_chain(str(pair), password="")  # or OpenSSL would ask the terminal
    except ssl.SSLError:
        raise Problem("its CA, certificate or key is not usable PEM") from None
    except OSError as error:
        raise Problem(f"its key needs a temporary file: {error.strerror}") from None
    # Many cluster CAs lack the key identifiers that Python 3.13 demands. Chain and host are still checked.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not kubeconfig.verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def offering_http2(tls: ssl.SSLContext) -> ssl.SSLContext:
    tls.set_alpn_protocols(["h2", "http/1.1"])
    return tls


def proxy_for(url: str) -> str | None:
    """By HTTPS_PROXY, HTTP_PROXY and NO_PROXY, as kubectl reads them: with address ranges, and never for loopback."""
    proxies, parts = getproxies_environment(), urlsplit(url)
    if not (proxy := proxies.get(parts.scheme)) or parts.hostname == "localhost":
        return None
    spared = [each.strip() for each in proxies.get("no", "").split(",")]
    for network in ("127.0.0.0/8", "::1", *spared):
        with suppress(ValueError):
            if ip_address(parts.hostname or "") in ip_network(network, strict=False):
                return None
    names = "*" if "*" in spared else ",".join(each.removeprefix("*") for each in spared)
    if proxy_bypass_environment(parts.netloc, {"no": names}):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def new_session(
    tls: ssl.SSLContext, socket_factory: aiohttp.SocketFactoryType | None = None, **options: Any
) -> aiohttp.ClientSession:
    # No limit, as each watch holds a connection and must not keep the Lease waiting. The pool reuses
    # connections in turn, so with a long keep-alive a trickle of requests would hold a burst's open.
    connector = aiohttp.TCPConnector(limit=0, ssl=tls, keepalive_timeout=3, socket_factory=socket_factory)
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar(), **options)
