"""Sets the chart's values that change nsgate's Pods by `helm upgrade`, and checks their effect on the running Pods."""

from collections import Counter

import pytest

from e2e.day_two.release import BUSY, TAGGED_SCOPE, Release, name_of
from e2e.user import TIMEOUT, User, until
from support import SYSTEM_NS

PROCESSES = ("controller", "decorator", "keeper", "proxy", "webhook")
# One Pod plays both the hooks and an HTTP proxy. It prints the first line of each request, and answers none.
LISTENER = "listener.hooks.svc"
PRINT_REQUESTS = "exec nc -ll -p 3128 -e sh -c 'read -r line; echo \"$line\" > /proc/1/fd/1'"
HOOK_URLS = {
    "plain": f"http://{LISTENER}:3128/plain",
    "secure": f"https://{LISTENER}:3128/secure",
    "direct": f"http://{LISTENER}.cluster.local:3128/direct",
}
PARENT_LABEL = "example.com/decorated"


def decorator(name, url):
    spec = {
        "resources": [
            {"apiVersion": "v1", "resource": "namespaces", "labelSelector": {"matchLabels": {PARENT_LABEL: "true"}}}
        ],
        "attachments": [{"apiVersion": "v1", "resource": "services"}],
        "hooks": {"sync": {"webhook": {"url": url}}},
    }
    head = {"apiVersion": "metacontroller.k8s.io/v1alpha1", "kind": "DecoratorController", "metadata": {"name": name}}
    return {"scope": TAGGED_SCOPE["name"], "controller": {**head, "spec": spec}}


@pytest.fixture(scope="module")
def release(kube, tmp_path_factory):
    release = Release(User(kube, tmp_path_factory.mktemp("values")))
    try:
        decorators = [decorator(name, url) for name, url in HOOK_URLS.items()]
        release.write_config("tagged", scopes=[TAGGED_SCOPE], decorators=decorators)
        release.adopt()
        release.upgrade()
        release.apply_operators()
        yield release
    finally:
        release.remove()


def process_of(pod):
    return pod["metadata"]["labels"]["app.kubernetes.io/component"]


def test_the_webhook_runs_on_the_network_of_every_node_and_can_still_be_rolled_out(kube, release, tenants):
    """The rollout cannot add a Pod first: with a replica on each node, no node has the host ports free."""
    webhook = {"replicas": len(kube.items("nodes")), "port": 10260, "healthPort": 10261}
    release.upgrade({"hostNetwork": True, "webhook": webhook})
    kube.kubectl("rollout", "restart", "deployment/nsgate-webhook", "-n", SYSTEM_NS)
    release.wait_for_pods()
    for pod in release.pods("webhook"):
        assert pod["status"]["podIP"] == pod["status"]["hostIP"]
        health = f"/api/v1/namespaces/{SYSTEM_NS}/pods/{name_of(pod)}:10261/proxy/readyz"
        assert kube.kubectl("get", "--raw", health) == "ok\n"
    [endpoints] = kube.items("endpointslices", "-n", SYSTEM_NS, "--selector=kubernetes.io/service-name=nsgate-webhook")
    assert {port["name"]: port["port"] for port in endpoints["ports"]} == {"https": 10260, "health": 10261}
    tenants.assert_unharmed()
    assert release.is_tagging(BUSY)
    release.user.assert_healthy(*PROCESSES)


def test_hooks_are_called_through_the_http_proxy_and_the_api_server_is_not(kube, release, tenants):
    def requests():
        return {line.strip() for line in kube.kubectl("logs", "listener", "-n", "hooks").splitlines() if line.strip()}

    release.user.create_namespace("hooks")
    until(lambda: bool(kube.get("serviceaccount/default", "-n", "hooks")), True)
    listener = "listener", "-n", "hooks", f"--image={kube.busybox}", "--port=3128", "--expose"
    kube.kubectl("run", *listener, "--", "sh", "-c", PRINT_REQUESTS)
    kube.kubectl("wait", "pod/listener", "-n", "hooks", "--for=condition=Ready", TIMEOUT)

    # The form of each request line shows whether the request was meant for a proxy or for the hook itself.
    proxy = f"http://{LISTENER}:3128"
    release.upgrade({"httpProxy": proxy, "httpsProxy": proxy, "noProxy": ".cluster.local"})
    kube.kubectl("label", "namespace", BUSY, f"{PARENT_LABEL}=true")
    wanted = {f"POST {HOOK_URLS['plain']} HTTP/1.1", f"CONNECT {LISTENER}:3128 HTTP/1.1", "POST /direct HTTP/1.1"}
    until(requests, wanted)
    kube.kubectl("label", "namespace", BUSY, f"{PARENT_LABEL}-")
    tenants.assert_unharmed()


@pytest.fixture
def tainted_nodes(kube):
    kube.kubectl("taint", "nodes", "--all", "example.com/reserved=true:NoSchedule")
    yield
    kube.kubectl("taint", "nodes", "--all", "example.com/reserved-")
    kube.kubectl("label", "nodes", "--all", "example.com/selected-", "example.com/preferred-")


def wait_until_unschedulable(release):
    """Waits until every process has a Pod that cannot be scheduled because no node has the labels that it asks for."""

    def refused():
        pods = release.pods()
        return {process_of(pod) for pod in pods if "node affinity/selector" in str(pod["status"].get("conditions"))}

    until(refused, set(PROCESSES))


@pytest.mark.usefixtures("tainted_nodes")
def test_every_pod_takes_the_values_for_its_place_size_and_image(kube, release, tenants):
    kube.kubectl("create", "priorityclass", "nsgate-high", "--value=1000")
    release.user.delete_afterwards("priorityclass/nsgate-high")
    replicas = {"controller": 2, "decorator": 2, "keeper": 2, "proxy": 3, "webhook": 1}
    memory = {process: f"{100 + number}Mi" for number, process in enumerate(PROCESSES)}
    term = {"matchExpressions": [{"key": "example.com/preferred", "operator": "Exists"}]}
    common = {
        "tolerations": [{"key": "example.com/reserved", "operator": "Exists"}],
        "priorityClassName": "nsgate-high",
        "labels": {"example.com/team": "platform"},
        "imagePullPolicy": "Always" if kube.enter else "Never",  # only the node has a registry of its loaded images
        "imagePullSecrets": [{"name": "missing"}],
        "networkPolicy": {"enabled": True},
        "flowSchema": {"enabled": True},
    }
    by_selector = {"nodeSelector": {"example.com/selected": "true"}}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    by_affinity = {"affinity": {"nodeAffinity": required}}
    sizes = {
        process: {"replicas": replicas[process], "resources": {"requests": {"memory": memory[process]}}}
        for process in PROCESSES
    }

    # The nodeSelector and the affinity each keep the Pods off the nodes, until the nodes are labelled.
    release.start_upgrade(common | by_selector)
    wait_until_unschedulable(release)
    selector_pods = [f"pod/{name_of(pod)}" for pod in release.pods() if "nodeSelector" in pod["spec"]]
    release.start_upgrade(common | by_affinity)
    kube.kubectl("wait", "--for=delete", "-n", SYSTEM_NS, *selector_pods, TIMEOUT)
    wait_until_unschedulable(release)
    release.start_upgrade(common | by_selector | by_affinity | sizes)
    kube.kubectl("label", "nodes", "--all", "example.com/selected=true", "example.com/preferred=true")
    release.wait_for_pods()

    pods = release.pods()
    assert Counter(map(process_of, pods)) == replicas
    events = {(event["involvedObject"]["name"], event["reason"]) for event in kube.items("events", "-n", SYSTEM_NS)}
    for pod in pods:
        assert pod["spec"]["priority"] == 1000
        assert pod["metadata"]["labels"]["example.com/team"] == "platform"
        assert pod["spec"]["containers"][0]["resources"]["requests"]["memory"] == memory[process_of(pod)]
        assert (name_of(pod), "FailedToRetrieveImagePullSecret") in events
        assert ((name_of(pod), "Pulling") in events) == bool(kube.enter)
    tenants.assert_unharmed()
    assert release.is_tagging(BUSY)
    release.user.assert_healthy(*PROCESSES)
