"""Each way to log in to a real API server, by nsgate's own client and by the client that handlers get.

The API server trusts client certificates that CLIENT_CA has signed.
"""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from kubernetes_asyncio.client import ApiClient, AuthenticationV1Api

from nsgate.certs.issue import Pair, new_ca
from nsgate.core.base.errors import Problem
from nsgate.core.kube.client import connect as connecting
from nsgate.core.kube.client.connect import connect, connect_remote
from nsgate.core.kube.client.kubeconfig import Context
from nsgate.core.kube.client.sanitise import sanitise
from nsgate.core.kube.errors import ApiError
from support import SYSTEM_NS, QuickCluster, clean_env, encoded, eventually, in_parallel, path, scope_config, unique

NOW = datetime.now(UTC)
CLIENT_CA = new_ca(NOW)
REVIEW = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    (trusted := tmp_path_factory.mktemp("clients") / "ca.crt").write_bytes(CLIENT_CA.certificate_pem)
    running = QuickCluster(scope_config(viewers=["default/viewer"]), without=["controller", "proxy"])
    running._api_server_flags = (f"--client-ca-file={trusted}",)
    running._controllers = ("serviceaccount",)
    with running:
        yield running


def server_entry(cluster):
    """A kubeconfig's cluster entry for the API server."""
    return {"server": cluster.api.url, "certificate-authority-data": encoded((cluster._folder / "ca.crt").read_bytes())}


def by_certificate():
    """A kubeconfig's user entry with a client certificate, for an admin whose name is `certified`."""
    key = new_ca(NOW).key
    name = x509.Name.from_rfc4514_string("CN=certified,O=system:masters")
    validity = NOW - timedelta(1), NOW + timedelta(1)
    builder = x509.CertificateBuilder(CLIENT_CA.certificate.subject, name, key.public_key(), 1, *validity)
    pair = Pair(builder.sign(CLIENT_CA.key, hashes.SHA256()), key)
    return {"client-certificate-data": encoded(pair.certificate_pem), "client-key-data": encoded(pair.key_pem)}


def by_plugin(token):
    """A kubeconfig's user entry with a credential plugin that prints this token."""
    version = "client.authentication.k8s.io/v1"
    credential = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}})
    return {"exec": {"apiVersion": version, "command": sys.executable, "args": ["-c", f"print({credential!r})"]}}


def write(folder, server, user, **top):
    """Writes a kubeconfig with these two entries and any other top-level keys, and returns its path."""
    file = folder / unique("kubeconfig")
    file.write_text(json.dumps(Context("c", server, user, "mine").document() | top))
    return str(file)


async def nsgate_user(api):
    """The user that the API server takes nsgate's own client for."""
    review = await api.call("POST", path("selfsubjectreviews.authentication.k8s.io"), body=REVIEW)
    return review["status"]["userInfo"]["username"].rpartition(":")[2]


async def handler_user(client):
    """The user that the API server takes a handler's kubernetes_asyncio client for."""
    review = await AuthenticationV1Api(client).create_self_subject_review(REVIEW)
    return review.status.user_info.username.rpartition(":")[2]


@pytest.mark.parametrize("way", ["token", "files", "certificate", "plugin", "insecure", "several"])
async def test_any_kubeconfig_serves_nsgate_and_handlers_alike(cluster, tmp_path, way):
    token = {"token": cluster.api.token}
    plain = server_entry(cluster)
    (tmp_path / "token").write_text(cluster.api.token)
    (tmp_path / "ca").write_bytes("# Zertifikat für Tests\n".encode() + (cluster._folder / "ca.crt").read_bytes())
    server, user = {
        "files": (
            plain | {"certificate-authority": "ca", "certificate-authority-data": ""},
            {"tokenFile": "token", "token": "old"},
        ),
        "certificate": (plain, by_certificate()),
        "plugin": (plain, by_plugin(cluster.api.token)),
        "insecure": ({"server": cluster.api.url, "insecure-skip-tls-verify": True}, token),
    }.get(way, (plain, token))
    file = write(tmp_path, server, user)
    kubeconfig = f"{tmp_path}/absent:{file}" if way == "several" else file
    async with connect("test", kubeconfig, None) as (api, namespace):
        async with ApiClient(api.client().configuration) as derived:
            names = {await nsgate_user(api), await handler_user(api.client()), await handler_user(derived)}
        assert (names, namespace) == ({"certified" if way == "certificate" else "admin"}, "mine")
    assert api.client().rest_client.pool_manager.closed


async def test_a_remote_clusters_key_is_not_left_on_disk_by_the_handlers_client(cluster):
    async with connect_remote("test", sanitise(Context("c", server_entry(cluster), by_certificate()), ())) as api:
        assert (await nsgate_user(api), await handler_user(api.client())) == ("certified", "certified")
        assert not Path(api.client().configuration.key_file).exists()
    assert not Path(api.client().configuration.ssl_ca_cert).exists()


@pytest.mark.parametrize("ca", [b"", b"not PEM", "ü".encode()])
async def test_a_ca_that_cannot_be_used_never_means_trusting_anyone(cluster, tmp_path, ca):
    file = write(tmp_path, {**server_entry(cluster), "certificate-authority-data": encoded(ca)}, {"token": "t"})
    with pytest.raises(Problem, match="is not usable PEM" if ca else "CERTIFICATE_VERIFY_FAILED"):
        async with connect("test", file, None) as (api, _):
            await nsgate_user(api)


@pytest.mark.parametrize(
    ("server", "user", "top", "message"),
    [
        ({}, {"as": "tenant"}, {}, "impersonates"),
        ({"certificate-authority": "empty"}, {}, {}, "names an empty certificate-authority"),
        ({"insecure-skip-tls-verify": "false"}, {}, {}, "as true or false"),
        ({}, {}, {"current-context": ""}, "has no current-context"),
    ],
)
async def test_a_kubeconfig_never_gives_more_trust_than_it_gives_kubectl(cluster, tmp_path, server, user, top, message):
    (tmp_path / "empty").touch()
    file = write(tmp_path, {"server": cluster.api.url, **server}, {"token": cluster.api.token, **user}, **top)
    with pytest.raises(Problem, match=message):
        async with connect("test", file, None):
            pass


async def test_another_servers_token_is_never_sent(cluster, tmp_path):
    file = write(tmp_path, server_entry(cluster), {"token": "expired"})
    async with connect("test", file, None) as (api, _):
        Path(write(tmp_path, {"server": "https://127.0.0.2"}, {"token": cluster.api.token})).replace(file)
        with pytest.raises(ApiError, match="now names another server"):
            await nsgate_user(api)


async def test_a_refused_token_is_read_again(cluster, tmp_path):
    (token := tmp_path / "token").write_text("expired")
    async with connect("test", write(tmp_path, server_entry(cluster), {"tokenFile": "token"}), None) as (api, _):
        with pytest.raises(ApiError, match="401"):
            await nsgate_user(api)
        token.write_text(cluster.api.token)
        assert (await nsgate_user(api), await handler_user(api.client())) == ("admin", "admin")


async def test_in_a_pod_the_mounted_account_is_used_and_followed(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(connecting, "POD_ACCOUNT", str(tmp_path))
    monkeypatch.setattr(connecting, "_POD_TOKEN_SECONDS", 0)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(cluster._plane.port))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))  # as under a read-only root
    (tmp_path / "namespace").write_text(SYSTEM_NS)
    (tmp_path / "ca.crt").write_bytes((cluster._folder / "ca.crt").read_bytes())
    (token := tmp_path / "token").write_text(cluster._token(SYSTEM_NS, "nsgate-controller"))
    async with connect("test", None, None) as (api, namespace):
        assert (namespace, await nsgate_user(api)) == (SYSTEM_NS, "nsgate-controller")
        token.write_text(cluster._token(SYSTEM_NS, "nsgate-keeper"))
        assert (await handler_user(api.client()), await nsgate_user(api)) == ("nsgate-keeper", "nsgate-keeper")
        token.unlink()
        assert await nsgate_user(api) == "nsgate-keeper"


def test_a_process_with_a_token_never_loads_kubernetes_asyncio(cluster):
    command = sys.executable, "-X", "importtime", "-m", "nsgate.cli", "controller"
    kubeconfig = cluster.kubeconfig_for(f"{SYSTEM_NS}/nsgate-controller")
    with cluster.running("plain", *command, KUBECONFIG=kubeconfig) as child:
        eventually(lambda: "leading" in child.stderr.read_text())
    assert "kubernetes_asyncio" not in child.stderr.read_text()


def test_a_command_works_through_a_credential_plugin(cluster, tmp_path):
    env = clean_env(KUBECONFIG=write(tmp_path, server_entry(cluster), by_plugin(cluster.api.token)))
    shown = subprocess.check_output([sys.executable, "-m", "nsgate.cli", "explain", "default"], env=env, text=True)
    assert "its labels do not match a=on" in shown


def test_the_proxys_own_certificate_never_goes_with_a_callers_request(cluster, tmp_path):
    with cluster.replica("proxy", f"--kubeconfig={write(tmp_path, server_entry(cluster), by_certificate())}"):
        viewer = cluster.behind_proxy(cluster.new_account("viewer").token)
        assert [viewer.send("GET", path(resource)).status for resource in ("configmaps", "secrets")] == [200, 403]
        assert cluster.behind_proxy("made-up").send("GET", path("secrets")).status == 401


async def test_a_list_whose_pages_grow_holds_each_object_once(cluster):
    ns = cluster.api.new_namespace()
    names = [f"o{number:02}" for number in range(30)]
    in_parallel(lambda name: cluster.api.create("configmaps", ns, name), names)
    access = sanitise(Context("c", server_entry(cluster), {"token": cluster.api.token}), ())
    async with connect_remote("test", access) as api:
        pages = [list(page.objects()) async for page in api.pages(path("configmaps", ns), {"limit": 2})]
    assert [obj["metadata"]["name"] for page in pages for obj in page] == names
    assert max(map(len, pages)) > 2
