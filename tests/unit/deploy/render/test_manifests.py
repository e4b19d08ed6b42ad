"""What is true of every rendered install, and what a namespaced install refuses."""

import pytest

from nsgate.core.base.errors import Problem
from nsgate.deploy.render.manifests import render, render_namespaced
from support import config, scope_config

FULL = scope_config(
    resources=["pods", "widgets.example.com", {"name": "secrets", "watch": "namespaced"}],
    grants=[{"clusterRole": "view", "serviceAccount": "a/b"}],
    optIn="restricted",
)


def test_no_role_has_a_wildcard_or_an_empty_list():
    rules = [rule for obj in render(config(FULL)) if obj["kind"].endswith("Role") for rule in obj["rules"]]
    assert rules and all(values and "*" not in values for rule in rules for values in rule.values())


def test_only_tagging_inside_can_be_made_to_fail_closed():
    objects = render(config(scope_config(failurePolicy="Fail")))
    closed = [
        (obj["kind"], webhook["name"])
        for obj in objects
        for webhook in obj.get("webhooks", ())
        if webhook["failurePolicy"] == "Fail"
    ]
    assert closed == [("MutatingWebhookConfiguration", "inside.a.nsgate.dev")]


@pytest.mark.parametrize("system_ns", ["default", "kube-system"])
def test_the_clusters_own_namespaces_are_not_relabelled(system_ns):
    assert "Namespace" not in {obj["kind"] for obj in render(config(FULL), system_ns)}


def test_a_namespaced_install_refuses_what_it_cannot_do():
    with pytest.raises(Problem, match=r"uses namespaces\.selector, optIn: restricted, which needs the full install"):
        render_namespaced(config(FULL))
