"""The sandbox with what tests need on top: clients, readings of its state, and the means to cause faults."""

import asyncio
import itertools
import json
import signal
import threading
from contextlib import asynccontextmanager, contextmanager, suppress
from types import MappingProxyType
from urllib.parse import urlsplit

import urllib3

from nsgate.certs.secrets import secret_data
from nsgate.core.model import install
from nsgate.core.model.status import Status
from nsgate.core.sharding.assignment import pod_of
from nsgate.core.sharding.records import GateRecord, live_replicas, split_entry
from nsgate.deploy.sandbox import Sandbox
from nsgate.deploy.sandbox._child import Child
from support import planes
from support.client import Client
from support.commands import ForkedChild, nsgate, nsgate_executable
from support.objects import ADMISSION, RBAC, SYSTEM_NS, path, total, unique
from support.servers import json_server, loopback_tls
from support.waiting import eventually

_SECOND_PROXY_PORT = 9443
_MAP_FIELDS = ("annotations", "data", "labels", "matchLabels")  # the keys inside these are data, not field names
_validated_fields = set()  # the kinds and field paths that have been validated in this process


class Cluster(Sandbox):
    """A sandbox with a control plane of its own and nsgate's real executable. `api` is an admin's client."""

    _run_nsgate = staticmethod(nsgate_executable)

    def __enter__(self):
        super().__enter__()
        self.api = self._client(self._plane.token)
        return self

    def _client(self, token):
        return Client(f"https://127.0.0.1:{self._plane.port}", self._folder / "ca.crt", token)

    def client_for(self, account):
        """Returns a client of the API server for a ServiceAccount, given as namespace/name."""
        return self._client(self._token(*account.split("/")))

    def service(self, process):
        """Returns the URL of the webhook or the proxy, a file with its CA, and the name in its certificate."""
        address = self.api.get("services", SYSTEM_NS, install.process_name(process))["spec"]["clusterIP"]
        ca = self._folder / "nsgate-ca.crt"
        ca.write_bytes(secret_data(self.api.get("secrets", SYSTEM_NS, install.TLS_SECRET))["ca.crt"])
        return f"https://{address}:{install.TLS_PORT}", ca, install.host(process, SYSTEM_NS)

    def behind_proxy(self, token, scope=None):
        """Returns a client of the proxy, by default for the first scope."""
        scope = scope or self._config.scopes[0].name
        url, ca, name = self.service("proxy")
        return Client(f"{url}/scopes/{scope}", ca, token, server_hostname=name)

    @contextmanager
    def second_proxy(self):
        """Yields a second proxy's name, and a function that points a client of the first proxy at the second."""
        url, ca, name = self.service("proxy")
        address = f"{urlsplit(url).hostname}:{_SECOND_PROXY_PORT}"

        def on_second(client):
            return Client(client.url.replace(url, f"https://{address}"), ca, client.token, server_hostname=name)

        with self.replica("proxy", f"--address={address}") as alias:
            yield alias, on_second

    def shares(self, name):
        """Reads a shard ConfigMap, and returns the namespaces of each live Pod. Returns None during a move.

        The namespace "" stands for the cluster-scoped objects.
        """
        stored = self.api.get("configmaps", SYSTEM_NS, install.shard_map(name)) or {}
        records = [GateRecord.decode(split_entry(entry)[1]) for entry in stored.get("data", {}).values()]
        holders = {}
        for record in records:
            holders.update(record.claims)
        shares = {replica: set() for replica in live_replicas(records)}
        if any(record.waiting for record in records) or not shares.keys() >= set(holders.values()):
            return None
        for namespace, replica in holders.items():
            shares[replica].add(namespace)
        return {pod_of(replica): namespaces for replica, namespaces in shares.items()}

    def shared_out(self, name, pods, namespaces):
        """Waits until exactly these Pods are live and hold all these namespaces between them. Returns their shares."""

        def settled():
            found = self.shares(name) or {}
            held = set().union(*found.values())
            return found if found.keys() == {*pods} and held >= {*namespaces} else None

        return eventually(settled)

    def new_account(self, name, rules=()):
        """Creates a ServiceAccount in the namespace "default" with cluster-wide `rules`, and returns its client."""
        self.api.create("serviceaccounts", "default", name)
        if rules:
            self.api.create(f"clusterroles.{RBAC}", None, name, rules=list(rules))
            self.bind(name, name)
        return self.client_for(f"default/{name}")

    def bind(self, role, account):
        """Gives a ClusterRole to a ServiceAccount of the namespace "default", cluster-wide."""
        self.api.create(
            f"clusterrolebindings.{RBAC}",
            None,
            unique(role),
            roleRef={"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
            subjects=[{"kind": "ServiceAccount", "namespace": "default", "name": account}],
        )

    def cli(self, *args, **options):
        """Runs an `nsgate` command as the cluster's admin."""
        return self._run_nsgate(*args, "--kubeconfig", self.kubeconfig, **options)

    def calls(self, namespace=None, process="controller"):
        """Returns the JSON lines that a controller has printed. One without handlers prints a line for each call."""
        complete_lines, _, _ = self.output(process).rpartition("\n")
        calls = map(json.loads, complete_lines.splitlines())
        return [call for call in calls if namespace in (None, call["namespace"])]

    def states(self, namespace, name, process="controller", **wanted):
        """Returns the states that the controller has printed for an object, with repeats folded."""
        calls = (call for call in self.calls(namespace, process) if {"name": name, **wanted}.items() <= call.items())
        return [state for state, _ in itertools.groupby(call["state"] for call in calls)]

    def status(self):
        """Returns what the keeper has recorded in its status ConfigMap."""
        return Status((self.api.get("configmaps", SYSTEM_NS, "nsgate-status") or {}).get("data", {}))

    def keeper_problems(self):
        return [problem.message for problem in self.status().problems()]

    def health(self, process, target):
        return urllib3.request("GET", f"http://127.0.0.1:{self._health_ports[process]}{target}", retries=False)

    def metric(self, process, name, **wanted):
        return total(self.health(process, "/metrics").data.decode(), name, **wanted)

    def webhook_calls(self):
        """Returns how many requests the API server has sent to webhooks, by its own count."""
        return total(self.api.send("GET", "/metrics").data.decode(), "apiserver_admission_webhook_request_total")

    def pid(self, process):
        return self._children[process].process.pid

    def kill(self, process):
        self._children.pop(process).stop(signal.SIGKILL)

    @contextmanager
    def stopped(self, *processes, by=signal.SIGTERM):
        """Stops processes for the block. They restart even if the test fails, as the module's other tests need them."""
        codes = {self._children.pop(process).stop(by) for process in processes}
        try:
            assert codes <= {0 if by == signal.SIGTERM else -by}
            yield
        finally:
            for process in processes:
                self._spawn(process)
            for process in processes:
                self._wait_until_ready(process)

    def restart(self, *processes):
        with self.stopped(*processes):
            pass

    def waiting_for(self, scope, namespace):
        """Returns what the keeper says that a namespace's drain waits for, or None if there is no such drain."""
        entry = self.status().draining(scope).get(namespace)
        return entry and entry.waiting_for

    @contextmanager
    def replica(self, process, *flags, alias=None):
        """Runs another replica under the same ServiceAccount, and yields the name that the replica goes by."""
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
        """Runs any program for the block, and yields its Child."""
        variables = {key: str(value) for key, value in env.items()}
        child = Child(unique(name), list(map(str, command)), self._folder, variables)
        try:
            yield child
        finally:
            child.stop()

    @contextmanager
    def configured(self, text):
        """Applies another config for the block."""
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
        """Installs a CRD that takes any fields, and returns the resource's name."""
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
        """Runs another admission webhook for one resource in one namespace, for the block. It is called after nsgate's.

        `kind` is "mutating" or "validating". `decide` turns an admission request into fields of the response.
        """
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
            registrations = f"{kind}webhookconfigurations.admissionregistration.k8s.io"
            name = unique("other")
            self.api.create(registrations, None, name, webhooks=[entry])
            probe = path(resource, namespace) + "?dryRun=All", {"metadata": {"name": "probe"}}
            try:
                eventually(lambda: self.api.send("POST", *probe) and reached.is_set())
                yield
            finally:
                self.api.delete(registrations, None, name)


class QuickCluster(Cluster):
    """A Cluster for tests that measure nothing: its control plane is shared, and nsgate's processes are forks.

    A cluster that needs other flags on the API server gets a control plane of its own.

    `timings` replaces constants in the processes that start later, as in {"nsgate.keeper.drains:_SETTLE_SECONDS": 1}.
    Each constant is replaced in the process whose package holds it, and one of `nsgate.core` in every process.
    """

    timings = MappingProxyType({})
    _run_nsgate = staticmethod(nsgate)

    def _control_plane(self, flags):
        return super()._control_plane(flags) if flags else planes.shared_plane()

    def _start_nsgate(self, alias, args):
        packages = (f"nsgate.{args[0]}.", "nsgate.core.")
        timings = {name: value for name, value in self.timings.items() if name.startswith(packages)}
        return ForkedChild(alias, args, self._folder, timings)

    def _nsgate_output(self, *args):
        done = nsgate(*args, env=self._env())
        assert done.returncode == 0, done.stderr
        return done.stdout

    def _apply_manifests(self, manifests):
        before = self._policy_versions()
        super()._apply_manifests(manifests, *validation_flags(manifests))
        # A fork is ready sooner than the API server enforces a changed policy.
        if self._policy_versions() != before:
            planes.await_policies(self._plane)

    def _policy_versions(self):
        policies = self._plane.request("GET", f"{ADMISSION}/validatingadmissionpolicies")["items"]
        return [policy["metadata"]["resourceVersion"] for policy in policies]


def validation_flags(manifests):
    """Returns the flag that turns off `kubectl apply`'s validation, if every field has been validated before.

    Validation takes most of the command's CPU, and only looks for unknown fields.
    """
    fields = {(manifest["kind"], field) for manifest in manifests for field in _field_paths(manifest)}
    are_known = fields <= _validated_fields
    _validated_fields.update(fields)
    return ["--validate=false"] if are_known else []


def _field_paths(value, prefix=""):
    """Yields a path such as ".spec.ports.name" for each field of a manifest."""
    if isinstance(value, list):
        for item in value:
            yield from _field_paths(item, prefix)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{prefix}.{key}"
            if key not in _MAP_FIELDS:
                yield from _field_paths(item, f"{prefix}.{key}")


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
