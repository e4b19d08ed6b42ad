"""Measures what tagging a write costs: the webhook's CPU for an AdmissionReview, and the latency added to a create."""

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
    """Measures reviews per CPU-second, by sending them straight to nsgate's webhook and to each peer's."""
    with Cluster(scope_config(resources=["pods"]), without=["controller"]) as cluster, peers.webhooks(cluster) as hooks:
        hooks["nsgate"] = _our_webhook(cluster)
        namespace = cluster.api.new_namespace(**MEMBER)

        def compare(work, body, targets, *, fast_count, slow_count):
            """A round has more reviews for the fast webhooks, so that it is long enough to measure."""
            counts = {
                name: report.count(fast_count if name in ("nsgate", "constant reply") else slow_count, 10)
                for name in hooks
            }
            rates = _review_rates({name: hooks[name] for name in ("nsgate", *targets)}, body, counts)
            for name, target in targets.items():
                report.add(f"{work} per CPU-second", "", rates["nsgate"], name, rates[name], at_least=target)

        small = _review(cluster, namespace, "CREATE", 7_000)
        targets = {"controller-runtime": 9, "kopf": 15, "constant reply": 0.7}
        compare("7 KB Pod reviews", small, targets, fast_count=2000, slow_count=150)
        large = _review(cluster, namespace, "UPDATE", 230_000)
        compare("230 KB Pod updates", large, {"controller-runtime": None, "kopf": 25}, fast_count=200, slow_count=10)


def _our_webhook(cluster):
    url, ca, name = cluster.service("webhook")
    return peers.Webhook(cluster.pid("webhook"), f"{url}/mutate/a/inside", ca, name)


def _review(cluster, namespace, operation, size):
    """An AdmissionReview of about `size` bytes, for an untagged Pod that is padded with environment variables."""
    eventually(lambda: cluster.api.get("serviceaccounts", namespace, "default"))

    def with_variables(count):
        spec = pod_spec()
        spec["containers"][0]["env"] = [{"name": f"SETTING_{n:05}", "value": "x" * 30} for n in range(count)]
        given = {"metadata": {"name": "web", "labels": {"app": "web"}}, "spec": spec}
        pod = cluster.api.call("POST", path("pods", namespace) + "?dryRun=All", given)
        labels(pod).pop(TAG, None)
        request = {
            "uid": str(uuid.uuid4()),
            "kind": {"group": "", "version": "v1", "kind": "Pod"},
            "resource": {"group": "", "version": "v1", "resource": "pods"},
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

    smallest = len(with_variables(1))
    bytes_per_variable = len(with_variables(2)) - smallest
    return with_variables(1 + round((size - smallest) / bytes_per_variable))


def _review_rates(hooks, body, counts):
    """Returns each webhook's reviews per CPU-second. The webhooks take turns, with `counts` reviews in each round."""

    def send(hook, count):
        requests = repeat((urlsplit(hook.url).path, body), count)
        reply = send_all("POST", hook.url, requests, hook.ca, server_hostname=hook.server_hostname, connections=8)
        assert b"scope.nsgate.dev" in base64.b64decode(json.loads(reply)["response"]["patch"]), reply

    for hook in hooks.values():
        send(hook, 16)  # to warm up
    spent = Counter()
    for _ in range(_ROUNDS):
        for name, hook in hooks.items():
            before = cpu_seconds(hook.pid)
            send(hook, counts[name])
            spent[name] += cpu_seconds(hook.pid) - before
    return {name: _ROUNDS * counts[name] / spent[name] for name in hooks}


def create(report):
    """Measures the latency that each way of tagging adds to a create, and counts the calls of nsgate's webhook."""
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
        tagged_calls = _calls_made(cluster, ways["tagged"], "tagged")
        untagged_calls = _calls_made(cluster, ways["nsgate"], "nsgate")
    added = {name: duration - took["none"] for name, duration in took.items()}
    work = "Latency added to a create"
    for name, target in {"controller-runtime": 1, "kopf": 0.7, "constant reply": None, _AS_OURS: None}.items():
        report.add(work, "ms", added["nsgate"], name, added[name], at_most=target)
    report.add(f"{work}, engine: policy", "ms", added["policy"], "kopf", added["kopf"], at_most=0.7)
    report.add("Webhook calls for 100 tagged creates", "", tagged_calls, "untagged", untagged_calls, at_most=0)
    report.note(f"Latencies are medians, less the {took['none']:.2f} ms of a create in a namespace outside the scope.")


def scopes(report):
    """Compares a create's latency in a cluster with one scope and in a cluster with 20, which take turns.

    Every scope tags ConfigMaps, and the namespace is a member of only one scope.
    """
    one = json.loads(scope_config())
    others = [{**one["scopes"][0], "name": f"s{n}", "namespaces": {"selector": f"s{n}=on"}} for n in range(19)]
    many = {**one, "scopes": one["scopes"] + others}
    with Cluster(json.dumps(one), without=["controller"]) as a, Cluster(json.dumps(many), without=["controller"]) as b:
        clusters = {1: a, 20: b}  # by their number of scopes
        connections = {count: Connection.to(cluster, cluster.api) for count, cluster in clusters.items()}
        members = {count: cluster.api.new_namespace(**MEMBER) for count, cluster in clusters.items()}
        for count, cluster in clusters.items():
            _wait_until_tagging(cluster.api, members[count])
        took = {count: [] for count in clusters}
        for number in range(report.count(1000)):
            for count, connection in connections.items():
                time.sleep(0.005)  # lets the other cluster finish the work that follows its write
                milliseconds, _ = connection.time("POST", path("configmaps", members[count]), config_map(f"o{number}"))
                took[count].append(milliseconds)
    report.add("A create in a member, with 20 scopes", "ms", median(took[20]), "with one", median(took[1]), at_most=1.5)


def _register(api, name, hook):
    """Registers a peer's webhook, and returns a new namespace that only this webhook serves."""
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
    """Returns the median milliseconds of a create for each way. They take shuffled turns, so noise hits all alike."""
    took = {name: [] for name in ways}
    dice = random.Random(0)
    for number in range(count):
        for name in dice.sample(list(ways), len(ways)):
            namespace, given = ways[name]
            obj = config_map(f"{name.split()[0]}-{number}", given)
            milliseconds, reply = connection.time("POST", path("configmaps", namespace), obj)
            took[name].append(milliseconds)
            assert _is_tagged(reply) == (name != "none"), reply
    return {name: median(times) for name, times in took.items()}


def _calls_made(cluster, way, prefix):
    """Returns how many webhook calls the API server makes for 100 creates."""
    namespace, given = way
    before = cluster.webhook_calls()
    for number in range(100):
        cluster.api.call("POST", path("configmaps", namespace), config_map(f"counted-{prefix}-{number}", given))
    return cluster.webhook_calls() - before
