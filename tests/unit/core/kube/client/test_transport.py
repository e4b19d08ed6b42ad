"""How the client verifies a server's certificate, and when it goes through an HTTP proxy. The servers are local."""

import asyncio
import base64
import os
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from nsgate.certs.issue import Pair, new_ca, new_leaf
from nsgate.core.base.errors import Problem
from nsgate.core.kube.client.connect import connect_remote
from nsgate.core.kube.client.kubeconfig import Context, Kubeconfig
from nsgate.core.kube.client.sanitise import sanitise
from nsgate.core.kube.client.transport import proxy_for
from nsgate.core.kube.errors import ApiError
from support import json_server, server_tls


def without_key_identifiers(pair, issuer):
    """Returns the pair with its certificate signed again by `issuer`, without the key identifier extensions."""
    old = pair.certificate
    now = datetime.now(UTC)
    kept = [extension for extension in old.extensions if "KeyIdentifier" not in type(extension.value).__name__]
    builder = x509.CertificateBuilder(
        old.issuer, old.subject, old.public_key(), 1, now - timedelta(1), now + timedelta(1)
    )
    for extension in kept:
        builder = builder.add_extension(extension.value, extension.critical)
    return Pair(builder.sign(issuer.key, hashes.SHA256()), pair.key)


@pytest.mark.parametrize("fault", [None, "host", "chain"])
async def test_a_ca_without_key_identifiers_verifies_with_host_and_chain_checks_intact(fault):
    now = datetime.now(UTC)
    usual_ca = new_ca(now)
    ca = without_key_identifiers(usual_ca, usual_ca)
    leaf = without_key_identifiers(new_leaf(ca, ["other" if fault == "host" else "127.0.0.1"], now), ca)
    trusted = base64.b64encode((new_ca(now) if fault == "chain" else ca).certificate_pem).decode()
    with json_server(lambda *_: (200, {"answered": True}), server_tls(leaf)) as url:
        access = sanitise(Context("c", {"server": url, "certificate-authority-data": trusted}, {"token": "t"}), ())
        async with connect_remote("test", access) as api:
            if fault:
                with pytest.raises(ApiError, match="CERTIFICATE_VERIFY_FAILED"):
                    await api.call("POST", "/", body={})
            else:
                assert await api.call("POST", "/", body={}) == {"answered": True}


@pytest.mark.parametrize(
    ("url", "proxied"),
    [
        ("https://east.example.com:6443", True),
        ("https://east.corp.example:6443", False),
        ("https://hook.team.svc/sync", False),
        ("https://10.1.2.3", False),
        ("https://11.1.2.3", True),
        ("https://127.0.0.1:6443", False),
        ("https://localhost", False),
        ("http://east.example.com", False),
    ],
)
def test_the_proxy_variables_mean_what_they_do_to_kubectl(monkeypatch, url, proxied):
    for name in [name for name in os.environ if name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", ".corp.example, *.svc,10.0.0.0/8")
    assert proxy_for(url) == ("http://127.0.0.1:3128" if proxied else None)


async def test_a_remote_cluster_is_reached_through_the_proxy_whose_password_stays_out_of_errors(monkeypatch):
    asked = []

    async def refuse(reader, writer):
        asked.append(await reader.readline())
        writer.write(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as server:
        monkeypatch.setenv("https_proxy", f"http://user:sesame@127.0.0.1:{server.sockets[0].getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "other.invalid")
        async with connect_remote("test", Kubeconfig("https://east.invalid:6443", token="t")) as api:
            with pytest.raises(Problem, match=r"^no answer from \S+ the HTTP proxy cannot be used \(407\)$"):
                await api.call("GET", "/api")
    assert asked == [b"CONNECT east.invalid:6443 HTTP/1.1\r\n"]
