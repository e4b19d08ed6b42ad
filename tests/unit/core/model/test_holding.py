"""The rule `namespaces.holding`: which configs are refused, and which namespaces the keeper's lists make members.

The last test is about the scopes as they are published, which must name no namespace.
"""

import pytest

from nsgate.core.base.errors import Problem
from nsgate.core.model import brake
from nsgate.core.model.configfile import dump_config
from nsgate.core.model.membership import is_member
from nsgate.core.model.published import publish, read_published
from nsgate.core.model.status import Status
from support import SYSTEM_NS, config, scope_config

RAY, JOBS = "rayclusters.ray.io", "rayjobs.ray.io"


@pytest.mark.parametrize(
    ("namespaces", "more", "message"),
    [
        ({"holding": ["secrets"]}, {}, '"secrets" is built in'),
        ({"holding": ["deployments.apps"]}, {}, '"deployments.apps" is built in'),
        ({"holding": ["leases.coordination.k8s.io"]}, {}, "is built in"),
        ({"holding": ["RayCluster.ray.io"]}, {}, 'write its plural, probably "rayclusters.ray.io"'),
        ({"holding": [], "selector": "a=b"}, {}, "holding: is empty"),
        ({"holding": [RAY, RAY]}, {}, "twice"),
        ({"holding": [RAY], "fromConfigMap": "list"}, {}, "cannot go with fromConfigMap"),
        ({"holding": [RAY]}, {"engine": "policy"}, "cannot be policy with holding"),
        ({"holding": [RAY]}, {"failurePolicy": "Fail"}, "cannot be Fail with holding"),
        ({"holding": [RAY]}, {"optIn": "restricted"}, "restrict who may create the kinds"),
    ],
)
def test_a_rule_that_cannot_work_is_refused_with_the_reason(namespaces, more, message):
    with pytest.raises(Problem) as caught:
        config(scope_config(namespaces=namespaces, **more))
    assert message in str(caught.value)


def members(namespaces, stored):
    """Returns the members under the rule `namespaces`, where `stored` is the data of the keeper's status."""
    loaded = config(dump_config(config(scope_config(namespaces=namespaces))))
    [scope] = loaded.scopes
    _, lists = brake.in_force(loaded, {}, Status(stored))
    listed = lists.get(scope.namespaces.live_list)
    candidates = ["a", "b", "c", "kube-system", SYSTEM_NS]
    return [name for name in candidates if is_member(scope, name, {"team": name}, SYSTEM_NS, listed)]


def test_any_of_the_kinds_makes_a_member_once_all_of_them_have_been_listed():
    rule = {"holding": [RAY, JOBS]}
    assert members(rule, {f"holding.{RAY}": "a"}) == []
    assert members(rule, {f"holding.{RAY}": "a", f"holding.{JOBS}": ""}) == ["a"]
    assert members(rule, {f"holding.{RAY}": "a", f"holding.{JOBS}": "a\nc"}) == ["a", "c"]


def test_an_object_alone_opens_no_system_namespace_and_the_rest_of_the_rule_still_holds():
    everywhere = {f"holding.{RAY}": f"a\nb\nkube-system\n{SYSTEM_NS}"}
    assert members({"holding": [RAY]}, everywhere) == ["a", "b"]
    assert members({"holding": [RAY], "selector": "team in (b,c)"}, everywhere) == ["b"]
    assert members({"holding": [RAY], "names": ["*", "!b", "kube-system"]}, everywhere) == ["a", "kube-system"]


def test_the_published_scopes_have_the_selector_and_no_namespaces_name():
    loaded = config(scope_config(namespaces={"selector": "a in (x,y),!b", "names": ["secret-project"]}))
    text = publish(loaded, SYSTEM_NS)
    [scope] = read_published(text)
    assert (scope.selector, scope.by_name) == (loaded.scopes[0].namespaces.selector, True)
    assert "secret-project" not in text
