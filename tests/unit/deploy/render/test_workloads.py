"""What a kubelet and a scheduler need of the rendered Pods."""

from nsgate.deploy.render.manifests import render
from nsgate.deploy.render.slots import fill
from nsgate.deploy.render.uninstall_hook import uninstall_hook
from nsgate.deploy.render.values import Values
from support import SYSTEM_NS, config, scope_config

CONFIG = config(scope_config(viewers=["ops/operator"]))
RENEW_DEADLINE = 10  # in controller-runtime and client-go
KUBELET_MINIMUM_GRACE = 2  # after the preStop hook, which takes the probe's whole grace period
CLIENT_RETRY = 1  # client-go's pause after a connection is reset


def deployment(process, **values):
    objects = render(CONFIG, values=Values(**values))
    return next(obj for obj in objects if (obj["kind"], obj["metadata"]["name"]) == ("Deployment", f"nsgate-{process}"))


def seconds_to_fail(probe):
    return probe["periodSeconds"] + probe["failureThreshold"] * max(probe["timeoutSeconds"], probe["periodSeconds"])


def test_a_frozen_proxy_is_out_of_its_service_and_killed_while_a_leader_can_still_renew_its_lease():
    [container] = deployment("proxy")["spec"]["template"]["spec"]["containers"]
    liveness = container["livenessProbe"]
    killed = seconds_to_fail(liveness) + liveness["terminationGracePeriodSeconds"] + KUBELET_MINIMUM_GRACE
    assert killed + CLIENT_RETRY < RENEW_DEADLINE
    assert seconds_to_fail(container["readinessProbe"]) <= seconds_to_fail(liveness)


def test_a_rollout_on_the_hosts_network_may_free_a_nodes_ports_first():
    assert deployment("webhook", hostNetwork=True)["spec"]["strategy"] == {"rollingUpdate": {"maxUnavailable": 1}}
    assert "strategy" not in deployment("webhook")["spec"]


def test_the_uninstall_pod_has_the_labels_and_resources_that_a_policy_may_ask_for():
    values = Values(labels={"team": "platform", "app.kubernetes.io/name": "nsgate"}).data
    [job] = (obj for obj in fill(uninstall_hook(CONFIG, SYSTEM_NS), values) if obj["kind"] == "Job")
    template = job["spec"]["template"]
    assert template["metadata"]["labels"] == {"team": "platform", "app.kubernetes.io/name": "nsgate-uninstall"}
    assert template["spec"]["containers"][0]["resources"] == values["keeper"]["resources"]
