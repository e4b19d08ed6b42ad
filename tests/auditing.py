"""What the tests of `nsgate audit` share: a set of accounts, and the API server's own answer about an account."""

import json

import yaml

from nsgate.core.model import routes
from support import ROOT, deployment_spec, in_parallel, path

EVERY_ROUTE = [route.name for route in routes.CLOSABLE]
ODD_NAME = "<img src=x> '; touch $(echo owned) #"
# Of each account in accounts.yaml: whether it reads all Secrets, and its routes.
EXPECTED = {
    "boxes/box-operator": (True, ["namespace-labels"]),
    "grouped/default": (True, []),
    "kube-system/mirror": (True, []),
    "ops/aggregated": (True, ["nodes-proxy"]),
    "ops/editor": (True, ["impersonate"]),
    "ops/ingress": (True, []),
    "ops/local": (False, []),
    "ops/lookalike": (False, []),
    "ops/named": (False, []),
    "ops/provisioner": (False, ["volumes"]),
    "ops/root": (True, EVERY_ROUTE),
    "ops/status": (False, ["namespace-labels", "crds", "api-services"]),
    "ops/viewer": (False, []),
    "ops/wildcard": (True, ["nodes-proxy"]),
}


def deployment(account):
    namespace, name = account.split("/")
    spec = deployment_spec(serviceAccountName=name)
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": namespace},
        "spec": spec,
    }


def manifests():
    return (ROOT / "tests/cli/accounts.yaml").read_text() + "---\n" + yaml.safe_dump_all(map(deployment, EXPECTED))


def by_account(done, part="accounts"):
    assert done.stdout, done.stderr
    return {finding["account"]: finding for finding in json.loads(done.stdout)[part]}


def exposure(findings):
    return {account: (finding["readsAllSecrets"], finding["routes"]) for account, finding in findings.items()}


def may(cluster, account, verb, resource, name=None):
    namespace = account.partition("/")[0]
    whole, _, subresource = resource.partition("/")
    plural, _, group = whole.partition(".")
    spec = {
        "user": f"system:serviceaccount:{account.replace('/', ':')}",
        "groups": ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{namespace}"],
        "resourceAttributes": {
            "verb": verb,
            "group": group,
            "resource": plural,
            "subresource": subresource,
            "name": name,
        },
    }
    return cluster.api.call("POST", path("subjectaccessreviews.authorization.k8s.io"), {"spec": spec})["status"][
        "allowed"
    ]


def reviewed(cluster, accounts, names=None):
    """The exposure of accounts by access reviews alone. A review is about one name or all, so `names` gives the
    objects to ask about for an account, beside all of them."""

    def opens(account, route, names):
        return any(
            may(cluster, account, verb, resource, name)
            for name in names
            for resource in route.resources
            for verb in route.verbs
        )

    def review(account):
        named = sorted((names or {}).get(account, ()))
        found = []
        for route in routes.ROUTES:
            if route is routes.OWN_WEBHOOK:  # a right that only a name gives
                asked = [(verb, resource) for resource in route.resources for verb in route.verbs]
                unnamed = {request for request in asked if named and may(cluster, account, *request)}
                is_open = any(may(cluster, account, *request, name) for request in {*asked} - unnamed for name in named)
            else:
                is_open = opens(account, route, [None] if route.closure is routes.Closure.OWN_NAMES else [None, *named])
            if is_open:
                found.append(route.name)
        return any(may(cluster, account, verb, "secrets") for verb in ("get", "list", "watch", "patch")), found

    return dict(zip(accounts, in_parallel(review, accounts, threads=4), strict=True))
