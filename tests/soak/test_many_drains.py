"""One mistyped label makes 1,000 namespaces drain from three scopes."""

import json

import pytest

from support import RBAC, becomes, eventually, in_parallel, unique

WITHOUT = ("controller",)
CONTROLLERS = ("namespace",)
COUNT = 1000


def config(label):
    keys = {"resources": ["configmaps"], "drain": {"finalizers": ["example.com/*"]}}
    scopes = [{"name": name, "namespaces": {"selector": label}, **keys} for name in "abc"]
    grant = {"clusterRole": "view", "serviceAccount": "default/default"}
    scopes.append({"name": "other", "namespaces": {"selector": "other"}, "grants": [grant], **keys})
    return json.dumps({"version": 1, "scopes": scopes})


CONFIG = config("team")


@pytest.mark.timeout(1200)
def test_the_status_stays_bounded_and_another_scope_goes_on(cluster):
    def new_member_with_finalizers(_):
        ns = cluster.api.new_namespace(team="yes")
        for _ in range(5):
            cluster.api.create(
                "configmaps", ns, unique("a-name-of-a-usual-length"), meta={"finalizers": ["example.com/hold"]}
            )
        return ns

    def waiting_drains():
        status = cluster.status()
        return sum(bool(drain.waiting_for) for scope in "abc" for drain in status.draining(scope).values())

    spaces = in_parallel(new_member_with_finalizers, range(COUNT))
    eventually(lambda: len(cluster.status().held.get("c", ())) == COUNT)

    # With the typo, every member drains from the scopes a, b and c. The scope "other" still gives its grant.
    cluster.apply(config("taem"))
    becomes(waiting_drains, 3 * COUNT, 300)
    ns = cluster.api.new_namespace(other="yes")
    eventually(lambda: cluster.api.items(f"rolebindings.{RBAC}", ns))

    # `status` cuts the list of drains short. `explain` still names a namespace's five objects, for each scope.
    said = cluster.cli("status").stdout
    assert "1000 of its 1000 members leave" in said and "2950 more" in said
    assert cluster.cli("explain", max(spaces)).stdout.count("example.com/hold") == 15
    size = len(json.dumps(cluster.api.get("configmaps", "nsgate-system", "nsgate-status")["data"]))
    print(f"\n{3 * COUNT} drains take {size >> 10} KiB")

    cluster.apply(CONFIG)
    becomes(waiting_drains, 0)
