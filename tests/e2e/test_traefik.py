"""An adopted Traefik routes only the members' Ingresses, and writes its Service's address only into their status.

Its Pod has HTTPS_PROXY set (see traefik.yaml).
"""

import json
from pathlib import Path

from e2e.operators.traefik import operator_image
from e2e.user import until

PUBLISHED = {"ingress": [{"hostname": "edge.example.com"}]}


def publish(kube, namespace):
    """Gives a namespace an Ingress for the path /NAMESPACE, with a backend that answers with the namespace's name."""
    serve = f"echo {namespace} > /tmp/{namespace}; trap exit TERM; httpd -f -p 8080 -h /tmp & wait"
    kube.kubectl("create", "deployment", "site", "-n", namespace, f"--image={kube.busybox}", "--", "sh", "-c", serve)
    kube.kubectl("expose", "deployment/site", "-n", namespace, "--port=8080")
    kube.kubectl("create", "ingress", "site", "-n", namespace, f"--rule=/{namespace}=site:8080")


def answer_for(kube, namespace):
    path = f"/api/v1/namespaces/traefik/services/traefik:80/proxy/{namespace}"
    done = kube.run("kubectl", "get", "--raw", path, check=False)
    return "not found" if "(NotFound)" in done.stderr else done.stdout.strip()


def address_in(kube, namespace):
    return kube.get("ingress/site", "-n", namespace)["status"]["loadBalancer"]


def test_an_ingress_is_routed_and_given_an_address_only_in_a_member(kube, user):
    kube.load_image(operator_image())
    user.adopt(Path(__file__).with_name("traefik.yaml").read_text(), "traefik")
    status = json.dumps({"status": {"loadBalancer": PUBLISHED}})
    kube.kubectl("patch", "service/traefik", "-n", "traefik", "--subresource=status", "--patch", status)

    user.create_namespace("outsider")
    user.create_namespace("member", "traefik=yes")
    publish(kube, "outsider")  # first, so that Traefik would have seen this one by the time it serves the other
    user.wait_for_deployments("outsider")
    publish(kube, "member")
    until(lambda: answer_for(kube, "member"), "member")
    until(lambda: address_in(kube, "member"), PUBLISHED)
    assert (answer_for(kube, "outsider"), address_in(kube, "outsider")) == ("not found", {})

    kube.kubectl("label", "namespace", "outsider", "traefik=yes")
    until(lambda: answer_for(kube, "outsider"), "outsider")
    until(lambda: address_in(kube, "outsider"), PUBLISHED)
    user.assert_healthy("keeper", "proxy")
