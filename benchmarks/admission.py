"""The cost of tagging a write: CPU for a review, and latency for a create."""

import base64
import json
import random
import time
import uuid
from collections import Counter
from itertools import repeat
from statistics import median
from urllib.parse import urlsplit

import peers
from load import MEMBER, TAG, TAGGED, Connection, config_map, send_all
from probes import cpu_seconds

from nsgate.deploy.render.tag_entries import TagEntries
from support import SYSTEM_NS, Cluster, config, eventually, labels, path, pod_spec, scope_config

_ROUNDS = 10
_AS_OURS = "that reply under nsgate's registration"
_POLICY_SCOPE = {"name": "p", "namespaces": {"selector": "p=on"}, "resources": ["configmaps"], "engine": "policy"}


def reviews(report):
    with Cluster(scope_config(resources=["pods"]), without=["controller"]) as cluster, peers.webhooks(cluster) as hooks:
        hooks["nsgate"] = _our_webhook(cluster)
        namespace = cluster.api.new_namespace(**MEMBER)
        for work, operation, size, fast, slow, targets in (
            (
                "7 KB Pod reviews",
                "CREATE",
                7_000,
                2000,
                150,
                {"controller-runtime": 9, "kopf": 15, "constant reply": 0.7},
            ),
            ("230 KB Pod updates", "UPDATE", 230_000, 200, 10, {"controller-runtime": None, "kopf": 25}),
        ):
            body, peers_here = (
                _review(cluster, namespace, operation, size),
                {name: hooks[name] for name in ("nsgate", *targets)},
            )
            counts = {name: report.count(fast if name in ("nsgate", "constant reply") else slow, 10) for name in hooks}
            rates = _review_rates(peers_here, body, counts)
            for name, target in targets.items():
                report.add(f"{work} per CPU-second", "", rates["nsgate"], name, rates[name], at_least=target)


def _our_webhook(cluster):
    url, ca, name = cluster.service("webhook")
    return peers.Webhook(cluster.pid("webhook"), f"{url}/mutate/a/inside", ca, name)


def _review(cluster, namespace, operation, size):
    """About `size` bytes, around an untagged Pod as the API server fills it in."""
    eventually(lambda: cluster.api.get("serviceaccounts", namespace, "default"))
    kind, resource = ({"group": "", "version": "v1", **fields} for fields in ({"kind": "Pod"}, {"resource": "pods"}))

    def with_variables(count):
        spec = pod_spec()
        spec["containers"][0]["env"] = [{"name": f"SETTING_{n:05}", "value": "x" * 30} for n in range(count)]
        given = {"metadata": {"name": "web", "labels": {"app": "web"}}, "spec": spec}
        pod = cluster.api.call("POST", path("pods", namespace) + "?dryRun=All", given)
        labels(pod).pop(TAG, None)
        request = {
            "uid": str(uuid.uuid4()),
            "kind": kind,
            "resource": resource,
            "name": "web",
            "namespace": namespace,
            "operation": operation,
            "userInfo": {"username": "tenant", "groups": ["system:authenticated"]},
            "object": pod,
            "oldObject": pod if operation == "UPDATE" else None,
            "dryRun": False,
        }
        review = {"kind": "AdmissionReview", "apiVersion": "admission.k8s.io/v1", "request": request}
        return json.dumps(review, separators=(",", ":")).encode()

    one, two = len(with_variables(1)), len(with_variables(2))
    return with_variables(1 + round((size - one) / (two - one)))


def _review_rates(hooks, body, counts):
    def send(hook, count):
        requests = repeat((urlsplit(hook.url).path, body), count)
        reply = send_all("POST", hook.url, requests, hook.ca, server_hostname=hook.server_hostname, lanes=8)
        assert b"scope.nsgate.dev" in base64.b64decode(json.loads(reply)["response"]["patch"]), reply

    for hook in hooks.values():
        send(hook, 16)
    spent = Counter()
    for _ in range(_ROUNDS):
        for name, hook in hooks.items():
            before = cpu_seconds(hook.pid)
            send(hook, counts[name])
            spent[name] += cpu_seconds(hook.pid) - before
    return {name: _ROUNDS * counts[name] / spent[name] for name in hooks}


def create(report):
    document = json.loads(scope_config())
    document["scopes"].append(_POLICY_SCOPE)
    with Cluster(json.dumps(document), without=["controller"]) as cluster:
        api = cluster.api
        # Each way of tagging has a namespace, and the labels that its objects are sent with.
        ways = {"none": (api.new_namespace(), None), "nsgate": (api.new_namespace(**MEMBER), None)}
        ways["tagged"] = ways["nsgate"][0], TAGGED
        ways["policy"] = api.new_namespace(p="on"), None
        with peers.webhooks(cluster) as hooks:
            ways |= {name: (_register(api, name.split()[0], hook), None) for name, hook in hooks.items()}
            ways[_AS_OURS] = _register_as_ours(api, hooks["constant reply"]), None
            for name in ways.keys() - {"none"}:
                _wait_until_tagging(api, ways[name][0])
            took = _create_times(Connection.to(cluster, api), ways, report.count(1000))
        calls = [_calls_made(cluster, ways[name], name) for name in ("tagged", "nsgate")]
    added = {name: duration - took["none"] for name, duration in took.items()}
    work = "Latency added to a create"
    for name, target in {"controller-runtime": 1, "kopf": 0.7, "constant reply": None, _AS_OURS: None}.items():
        report.add(work, "ms", added["nsgate"], name, added[name], at_most=target)
    report.add(f"{work}, engine: policy", "ms", added["policy"], "kopf", added["kopf"], at_most=0.7)
    report.add("Webhook calls for 100 tagged creates", "", calls[0], "untagged", calls[1], at_most=0)
    report.note(f"Latencies are medians, less the {took['none']:.2f} ms of a create in a namespace outside the scope.")


def scopes(report):
    """Two clusters take turns. The namespace is a member of one scope, and every scope tags its kind."""
    one, took = json.loads(scope_config()), {1: [], 20: []}
    others = [{**one["scopes"][0], "name": f"s{n}", "namespaces": {"selector": f"s{n}=on"}} for n in range(19)]
    many = {**one, "scopes": one["scopes"] + others}
    with Cluster(json.dumps(one), without=["controller"]) as a, Cluster(json.dumps(many), without=["controller"]) as b:
        places = {
            count: (Connection.to(measured_cluster, measured_cluster.api), measured_cluster.api.new_namespace(**MEMBER))
            for count, measured_cluster in ((1, a), (20, b))
        }
        for cluster, (_, namespace) in zip((a, b), places.values(), strict=True):
            _wait_until_tagging(cluster.api, namespace)
        for number in range(report.count(1000)):
            for count, (connection, namespace) in places.items():
                time.sleep(0.005)  # for what the other cluster does after its write
                took[count].append(connection.time("POST", path("configmaps", namespace), config_map(f"o{number}"))[0])
    report.add("A create in a member, with 20 scopes", "ms", median(took[20]), "with one", median(took[1]), at_most=1.5)


def _register(api, name, hook):
    """Returns a namespace that only this webhook serves."""
    entry = {
        "name": f"{name}.example.com",
        "clientConfig": hook.client_config,
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}],
        "namespaceSelector": {"matchLabels": {"peer": name}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    api.create("mutatingwebhookconfigurations.admissionregistration.k8s.io", None, name, webhooks=[entry])
    return api.new_namespace(peer=name)


def _register_as_ours(api, hook):
    """Does what `_register` does, with the entries and conditions that nsgate has for a member namespace."""
    [scope] = config(scope_config(name="peer", namespaces={"selector": "peer=as-ours"})).scopes
    for phase, kind in {"mutate": "mutating", "validate": "validating"}.items():
        entry = {**TagEntries(phase, scope, SYSTEM_NS).inside(), "clientConfig": hook.client_config}
        api.create(f"{kind}webhookconfigurations.admissionregistration.k8s.io", None, "as-ours", webhooks=[entry])
    return api.new_namespace(peer="as-ours")


def _is_tagged(obj):
    return any(key.startswith("scope.nsgate.dev/") for key in labels(obj))


def _wait_until_tagging(api, namespace):
    eventually(lambda: _is_tagged(api.call("POST", path("configmaps", namespace) + "?dryRun=All", config_map("probe"))))


def _create_times(connection, ways, count):
    """Median milliseconds. The ways take turns in shuffled order, so that drift and clean-up hit all alike."""
    took, dice = {name: [] for name in ways}, random.Random(0)
    for number in range(count):
        for name in dice.sample(list(ways), len(ways)):
            namespace, given = ways[name]
            obj = config_map(f"{name.split()[0]}-{number}", given)
            milliseconds, reply = connection.time("POST", path("configmaps", namespace), obj)
            took[name].append(milliseconds)
            assert _is_tagged(reply) == (name != "none"), reply
    return {name: median(times) for name, times in took.items()}


def _calls_made(cluster, way, prefix):
    namespace, given = way
    before = cluster.webhook_calls()
    for number in range(100):
        cluster.api.call("POST", path("configmaps", namespace), config_map(f"counted-{prefix}-{number}", given))
    return cluster.webhook_calls() - before
