"""Which routes out of a scope a refused request needs, and that the manual describes every route."""

import pytest

from nsgate.core.model.routes import BY_NAME, routes_needed_by
from support import ROOT

RBAC = "/apis/rbac.authorization.k8s.io/v1"


@pytest.mark.parametrize(
    ("request_line", "names"),
    [
        ("PATCH /api/v1/namespaces/a", ["namespace-labels"]),
        ("PUT /api/v1/namespaces/a/finalize", ["namespace-labels"]),
        ("GET /api/v1/nodes/n/proxy/metrics", ["nodes-proxy"]),
        ("POST /apis/apiextensions.k8s.io/v1/customresourcedefinitions", ["crds"]),
        (f"POST {RBAC}/clusterrolebindings", ["cluster-roles", "bind"]),
        (f"PUT {RBAC}/namespaces/a/roles/r", ["escalate"]),
        ("GET /api/v1/namespaces/a", []),
        ("POST /api/v1/namespaces/a/secrets", []),
        ("GET /api/v1", []),
        ("watch secrets in a", []),
    ],
)
def test_a_refused_request_is_traced_to_the_routes_that_it_needs(request_line, names):
    assert [route.name for route in routes_needed_by(request_line)] == names


def test_the_docs_describe_every_route():
    page = (ROOT / "docs/reference/routes.md").read_text()
    assert [name for name in BY_NAME if f"| `{name}` |" not in page] == []
