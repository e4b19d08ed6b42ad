"""The sandbox with what tests need on top: quick requests, waiting, and the means to cause faults."""

import asyncio
import base64
import itertools
import json
import os
import select
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from nsgate.certs.issue import new_ca, new_leaf
from nsgate.certs.renew import secret_data
from nsgate.core.base.yamlio import load_yaml
from nsgate.core.kube.client.transport import as_file
from nsgate.core.model import install
from nsgate.core.model.configfile import parse_config
from nsgate.core.model.status import Status
from nsgate.core.sharding.assignment import pod_of
from nsgate.core.sharding.records import GateRecord, live_replicas, split_entry
from nsgate.deploy.sandbox import Sandbox
from nsgate.deploy.sandbox._child import Child, environment

ROOT = Path(__file__).parent.parent
SYSTEM_NS = "nsgate-system"
RBAC = "rbac.authorization.k8s.io"
ADMISSION = "/apis/admissionregistration.k8s.io/v1"
_numbers = itertools.count()


def config(text):
    return parse_config(text, "config.yaml")


def scope_config(**scope):
    """The text of a config with one scope, "a"."""
    scope = {"name": "a", "namespaces": {"selector": "a=on"}, "resources": ["configmaps"], **scope}
    return json.dumps({"version": 1, "scopes": [scope]})


def nsgate(*args, input="", **options):
    command = [sys.executable, "-m", "nsgate.cli", *map(str, args)]
    return subprocess.run(command, input=input, capture_output=True, text=True, timeout=300, **options)


def eventually(check, seconds=60):
    """Waits until `check` returns something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"still {result!r} after {seconds} s"
        time.sleep(0.1)
    return result


def becomes(read, wanted, seconds=60):
    with suppress(AssertionError):
        eventually(lambda: read() == wanted, seconds)
        return
    assert read() == wanted


def in_parallel(work, items, threads=8):
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))


def unique(prefix):
    return f"{prefix}-{next(_numbers)}"


def path(resource, namespace=None, name=None):
    plural, _, group = resource.partition(".")
    parts = [f"/apis/{group}/v1" if group else "/api/v1", namespace and f"namespaces/{namespace}", plural, name]
    return "/".join(filter(None, parts))


def labels(obj):
    return obj["metadata"].get("labels", {})


def pod_spec():
    return {"containers": [{"name": "c", "image": "none"}], "automountServiceAccountToken": False}


def deployment_spec(**pod):
    template = {"metadata": {"labels": {"app": "x"}}, "spec": {**pod_spec(), **pod}}
    return {"replicas": 0, "selector": {"matchLabels": {"app": "x"}}, "template": template}


def total(text, name, **wanted):
    """The sum of a metric's samples that have the wanted labels."""
    lines = "\n".join(line for line in text.splitlines() if line.startswith(name)) + "\n"
    samples = (sample for family in text_string_to_metric_families(lines) for sample in family.samples)
    return sum(each.value for each in samples if each.name == name and wanted.items() <= each.labels.items())


class Client:
    def __init__(self, url, ca, token, **options):
        self.url, self.token = url, token
        self._pool = urllib3.PoolManager(ca_certs=str(ca), maxsize=32, retries=False, timeout=70, **options)

    def stream(self, target, **headers):
        """The reply to a GET, its body unread."""
        headers["Authorization"] = f"Bearer {self.token}"
        return self._pool.request("GET", self.url + target, headers=headers, preload_content=False)

    def send(self, method, target, body=None, **headers):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Content-Type": kind, **{key.replace("_", "-"): value for key, value in headers.items()}}
        if self.token:
            headers.setdefault("Authorization", f"Bearer {self.token}")
        data = None if body is None else json.dumps(body)
        return self._pool.request(method, self.url + target, body=data, headers=headers)

    def call(self, method, target, body=None):
        reply = self.send(method, target, body)
        assert reply.status < 300, reply.data
        return reply.json()

    def get(self, resource, namespace=None, name=None):
        reply = self.send("GET", path(resource, namespace, name))
        assert reply.status in (200, 404), reply.data
        return reply.json() if reply.status == 200 else None

    def items(self, resource, namespace=None):
        return self.call("GET", path(resource, namespace))["items"]

    def create(self, resource, namespace, name, labels=None, meta=None, **body):
        meta = {"name": name, **({"labels": labels} if labels else {}), **(meta or {})}
        return self.call("POST", path(resource, namespace), {"metadata": meta, **body})

    def patch(self, resource, namespace, name, **body):
        return self.call("PATCH", path(resource, namespace, name), body)

    def delete(self, resource, namespace, name):
        return self.call("DELETE", path(resource, namespace, name))

    def label(self, namespace, **changes):
        return self.patch("namespaces", None, namespace, metadata={"labels": changes})

    def new_namespace(self, prefix="ns", **given):
        return self.create("namespaces", None, unique(prefix), given)["metadata"]["name"]

    def labels(self, resource, namespace, name):
        return labels(self.get(resource, namespace, name))

    def may(self, verb, resource, namespace=None, name=None):
        plural, _, group = resource.partition(".")
        asked = {"verb": verb, "group": group, "resource": plural, "namespace": namespace, "name": name}
        review = {"spec": {"resourceAttributes": asked}}
        return self.call("POST", path("selfsubjectaccessreviews.authorization.k8s.io"), review)["status"]["allowed"]


class Cluster(Sandbox):
    def __enter__(self):
        super().__enter__()
        self.api = self._client(self._plane.token)
        return self

    def _client(self, token):
        return Client(f"https://127.0.0.1:{self._plane.port}", self._folder / "ca.crt", token)

    def client_for(self, account):
        kubeconfig = load_yaml(self.kubeconfig_for(account).read_text(), "kubeconfig")[0].value
        return self._client(kubeconfig["users"][0]["user"]["token"])

    def service(self, process):
        """The URL of the webhook or the proxy, a file with its CA, and the name in its certificate."""
        address = self.api.get("services", SYSTEM_NS, install.process_name(process))["spec"]["clusterIP"]
        ca = self._folder / "nsgate-ca.crt"
        ca.write_bytes(secret_data(self.api.get("secrets", SYSTEM_NS, install.TLS_SECRET))["ca.crt"])
        return f"https://{address}:{install.TLS_PORT}", ca, install.host(process, SYSTEM_NS)

    def behind_proxy(self, token, scope=None):
        """By default, in the first scope."""
        scope = scope or self._config.scopes[0].name
        url, ca, name = self.service("proxy")
        return Client(f"{url}/scopes/{scope}", ca, token, server_hostname=name)

    @contextmanager
    def second_proxy(self, port=9443):
        """Yields its name, and what turns a client of the first proxy into one of this."""
        url, ca, name = self.service("proxy")
        address = f"{url.removeprefix('https://').partition(':')[0]}:{port}"
        with self.replica("proxy", f"--address={address}") as alias:
            yield (
                alias,
                lambda it: Client(it.url.replace(url, f"https://{address}"), ca, it.token, server_hostname=name),
            )

    def shares(self, name):
        """Each live replica's Pod with its namespaces, "" among them, once no move is under way. Else None."""
        stored = self.api.get("configmaps", SYSTEM_NS, install.shard_map(name)) or {}
        records = [GateRecord.decode(split_entry(each)[1]) for each in stored.get("data", {}).values()]
        holders = {namespace: replica for each in records for namespace, replica in each.claims.items()}
        if any(each.waiting for each in records) or not {*holders.values()} <= {*live_replicas(records)}:
            return None
        return {pod_of(it): {name for name, holder in holders.items() if holder == it} for it in live_replicas(records)}

    def shared_out(self, name, pods, namespaces, seconds=60):
        """Waits until just these replicas hold these namespaces, and returns their shares."""

        def settled():
            found = self.shares(name) or {}
            return found if found.keys() == {*pods} and set().union(*found.values()) >= {*namespaces} else None

        return eventually(settled, seconds)

    def new_account(self, name, rules=()):
        """A ServiceAccount in the namespace "default", with cluster-wide `rules`."""
        self.api.create("serviceaccounts", "default", name)
        if rules:
            self.api.create(f"clusterroles.{RBAC}", None, name, rules=list(rules))
            self.bind(name, name)
        return self.client_for(f"default/{name}")

    def bind(self, role, account):
        self.kubectl(
            "create",
            "clusterrolebinding",
            unique(role),
            "--clusterrole",
            role,
            "--serviceaccount",
            f"default:{account}",
        )

    def cli(self, *args, **options):
        return nsgate(*args, "--kubeconfig", self.kubeconfig, **options)

    def calls(self, namespace=None, process="controller"):
        lines = map(json.loads, self.output(process).rpartition("\n")[0].splitlines())
        return [call for call in lines if namespace in (None, call["namespace"])]

    def states(self, namespace, name, process="controller", **wanted):
        """What the controller has said of an object, with repeats folded."""
        calls = (call for call in self.calls(namespace, process) if {"name": name, **wanted}.items() <= call.items())
        return [state for state, _ in itertools.groupby(call["state"] for call in calls)]

    def status(self):
        return Status((self.api.get("configmaps", SYSTEM_NS, "nsgate-status") or {}).get("data", {}))

    def keeper_problems(self):
        return [problem.message for problem in self.status().problems()]

    def health(self, process, target):
        return urllib3.request("GET", f"http://127.0.0.1:{self._health_ports[process]}{target}", retries=False)

    def metric(self, process, name, **wanted):
        return total(self.health(process, "/metrics").data.decode(), name, **wanted)

    def webhook_calls(self):
        """By the API server's own count."""
        return total(self.api.send("GET", "/metrics").data.decode(), "apiserver_admission_webhook_request_total")

    def pid(self, process):
        return self._children[process].process.pid

    def kill(self, process):
        self._children.pop(process).stop(signal.SIGKILL)

    @contextmanager
    def stopped(self, *processes, by=signal.SIGTERM):
        """They come back even if the test fails, so that the module's other tests do not fail with it."""
        codes = {self._children.pop(process).stop(by) for process in processes}
        try:
            assert codes <= {0 if by == signal.SIGTERM else -by}
            yield
        finally:
            for process in processes:
                self._spawn(process)
            for process in processes:
                self._wait_until_ready(process)

    @contextmanager
    def replica(self, process, *flags, alias=None):
        """Another process under the same ServiceAccount. Yields the name that it goes by."""
        alias = alias or unique(process)
        self._spawn(process, flags, alias)
        try:
            self._wait_until_ready(alias)
            yield alias
        finally:
            if alias in self._children:
                self.stop(alias)

    @contextmanager
    def running(self, name, *command, **env):
        child = Child(unique(name), list(map(str, command)), self._folder, {k: str(v) for k, v in env.items()})
        try:
            yield child
        finally:
            child.stop()

    @contextmanager
    def configured(self, text):
        before = self._config
        self.apply(text)
        try:
            yield
        finally:
            self._config = before
            self._apply()

    @contextmanager
    def api_server_down(self):
        self._plane.children.pop("kube-apiserver").stop(signal.SIGKILL)
        try:
            yield
        finally:
            self._plane.start_api_server()

    def install_crd(self, kind, scope="Namespaced"):
        """Returns the resource's name."""
        plural = f"{kind.lower()}s"
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        version = {"name": "v1", "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
        names = {"plural": plural, "kind": kind}
        spec = {"group": "example.com", "scope": scope, "names": names, "versions": [version]}
        self.api.create("customresourcedefinitions.apiextensions.k8s.io", None, f"{plural}.example.com", spec=spec)
        eventually(lambda: self.api.get(f"{plural}.example.com"))
        return f"{plural}.example.com"

    @contextmanager
    def other_webhook(self, kind, namespace, decide, resource="configmaps"):
        """Someone else's webhook, called after ours. `decide` turns a request into response fields."""
        tls, bundle = loopback_tls()
        reached = threading.Event()

        def answer(_, review):
            request = review["request"]
            reached.set()
            response = {"uid": request["uid"], "allowed": True, **({} if request["dryRun"] else decide(request))}
            return 200, {**review, "request": None, "response": response}

        with json_server(answer, tls) as url:
            entry = {
                "name": "other.example.com",
                "clientConfig": {"url": url, "caBundle": bundle},
                "rules": [
                    {
                        "apiGroups": [""],
                        "apiVersions": ["v1"],
                        "resources": [resource],
                        "operations": ["CREATE", "UPDATE"],
                    }
                ],
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "timeoutSeconds": 30,
                **({"reinvocationPolicy": "IfNeeded"} if kind == "mutating" else {}),
            }
            registrations, name = f"{kind}webhookconfigurations.admissionregistration.k8s.io", unique("other")
            self.api.create(registrations, None, name, webhooks=[entry])
            probe = path(resource, namespace) + "?dryRun=All", {"metadata": {"name": "probe"}}
            try:
                eventually(lambda: self.api.send("POST", *probe) and reached.is_set())
                yield
            finally:
                self.api.delete(registrations, None, name)


def encoded(data):
    return base64.b64encode(data).decode()


def server_tls(leaf):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with as_file(leaf.certificate_pem + leaf.key_pem) as pair:
        tls.load_cert_chain(pair)
    return tls


def loopback_tls():
    """A server's context, and the caBundle that trusts it."""
    ca = new_ca(now := datetime.now(UTC))
    return server_tls(new_leaf(ca, ["127.0.0.1"], now)), encoded(ca.certificate_pem)


def json_patch(*operations):
    return {"patchType": "JSONPatch", "patch": encoded(json.dumps(operations).encode())}


@contextmanager
def json_server(answer, tls=None, token=None):
    """`answer` turns a path and a body into a status, a body and optionally headers. Yields the URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status, body, *headers = answer(self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            with suppress(OSError):
                self.send_response(401 if token and self.headers.get("Authorization") != token else status)
                for key, value in {"Content-Type": "application/json", **(headers[0] if headers else {})}.items():
                    self.send_header(key, value)
                self.end_headers()
                self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        def log_message(self, *_):
            pass

    ThreadingHTTPServer.request_queue_size = 128
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Relay:
    """A TCP relay on loopback whose connections can be dropped, or made to go silent."""

    def __init__(self, *backends, address=("127.0.0.1", 0)):
        self.backends, self.refusing = list(backends), False
        self._listener = socket.create_server(address)
        self.port = self._listener.getsockname()[1]
        self._links = []
        self._turn = itertools.count()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.drop()

    def drop(self):
        for link in self._links:
            for end in link["ends"]:
                with suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)

    def silence(self):
        for link in self._links:
            link["silent"] = True

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=[self._listener.accept()[0]], daemon=True).start()

    def _carry(self, near):
        backends = self.backends or [("127.0.0.1", 0)]
        with near, suppress(OSError), socket.create_connection(backends[next(self._turn) % len(backends)]) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._links.append(link := {"ends": (near, far), "silent": False})
            while not self.refusing:
                for end in select.select([near, far], [], [])[0]:
                    if not (data := end.recv(1 << 16)):
                        while link["silent"] and end is far and near.recv(1 << 16):
                            pass
                        return
                    if not link["silent"]:
                        (far if end is near else near).sendall(data)


def through(relay, kubeconfig, port):
    """A copy of a kubeconfig that reaches the API server on `port` by way of the relay."""
    copy = kubeconfig.with_name(unique("relayed"))
    copy.write_text(kubeconfig.read_text().replace(f"127.0.0.1:{port}", f"127.0.0.1:{relay.port}"))
    return copy


def clean_env(**extra):
    return {**environment(), **{k: v for k, v in os.environ.items() if k.upper().endswith("_PROXY")}, **extra}


@asynccontextmanager
async def serving(cluster, account, controller):
    """Runs a controller in the test's own process, under a ServiceAccount."""
    task = asyncio.create_task(controller.serve(kubeconfig=str(cluster.kubeconfig_for(account)), name="own"))
    try:
        yield
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


async def until(check):
    await asyncio.to_thread(eventually, check)
