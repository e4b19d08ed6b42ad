"""What the tests of `nsgate audit` share: a set of accounts, and the API server's own answer about an account."""

import json

import yaml

from nsgate.core.model import routes
from support import ROOT, deployment_spec, in_parallel, path

EVERY_ROUTE = [route.name for route in routes.CLOSABLE]
ODD_NAME = "<img src=x> '; touch $(echo owned) #"  # a name in accounts.yaml that HTML and shell commands must escape
# For each account in cli/accounts.yaml: whether it reads all Secrets, and its routes.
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
    """Returns cli/accounts.yaml, with a Deployment for each account."""
    return (ROOT / "tests/cli/accounts.yaml").read_text() + "---\n" + yaml.safe_dump_all(map(deployment, EXPECTED))


def by_account(done, part="accounts"):
    """Returns the findings in one part of the output of `nsgate audit -o json`."""
    assert done.stdout, done.stderr
    return {finding["account"]: finding for finding in json.loads(done.stdout)[part]}


def exposure(findings):
    """Returns findings in the form of EXPECTED."""
    return {account: (finding["readsAllSecrets"], finding["routes"]) for account, finding in findings.items()}


def may(cluster, account, verb, resource, name=None):
    """Asks the API server whether a ServiceAccount has a right cluster-wide."""
    namespace = account.partition("/")[0]
    parent, _, subresource = resource.partition("/")
    plural, _, group = parent.partition(".")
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
    review = cluster.api.call("POST", path("subjectaccessreviews.authorization.k8s.io"), {"spec": spec})
    return review["status"]["allowed"]


def reviewed(cluster, accounts, names=None):
    """Returns the exposure of accounts, found by access reviews alone.

    A review asks about one object or about all, so `names` gives the single objects to ask about for each account.
    """

    def is_open(account, route):
        named = sorted((names or {}).get(account, ()))
        requests = [(verb, resource) for resource in route.resources for verb in route.verbs]
        if route is routes.OWN_WEBHOOK:  # this route is a right to a named object, without the right to all objects
            requests = [request for request in requests if named and not may(cluster, account, *request)]
            targets = named
        elif route.closure is routes.Closure.OWN_NAMES:
            targets = [None]
        else:
            targets = [None, *named]
        return any(may(cluster, account, *request, name) for name in targets for request in requests)

    def review(account):
        open_routes = [route.name for route in routes.ROUTES if is_open(account, route)]
        reads_secrets = any(may(cluster, account, verb, "secrets") for verb in ("get", "list", "watch", "patch"))
        return reads_secrets, open_routes

    return dict(zip(accounts, in_parallel(review, accounts, threads=4), strict=True))
