"""The example in examples/profiles, with its own hook.py, on a real API server.

It runs as a CompositeController and as a DecoratorController, on more namespaces than the decorator has workers.
"""

import sys

import pytest
import yaml

from integration.decorating import EXAMPLE, config_of
from nsgate.deploy.sandbox._plane import free_port
from support import RBAC, SYSTEM_NS, becomes, encoded, eventually, in_parallel, total, unique

CONFIG = EXAMPLE / "config.yaml"
CONTROLLERS = ("garbagecollector", "namespace", "serviceaccount")
FLAGS = ("--enable-admission-plugins=OwnerReferencesPermissionEnforcement",)  # as on OpenShift
ATTACHMENTS = ("secrets", "configmaps", "deployments.apps", "services")


def writes(cluster):
    """The API server's count of writes to Secrets, Deployments, Services and Namespaces, without dry runs."""
    text = cluster.api.send("GET", "/metrics").data.decode()
    resources = ("secrets", "deployments", "services", "namespaces")
    verbs = ("POST", "PUT", "PATCH", "APPLY", "DELETE")
    return sum(total(text, "apiserver_request_total", resource=r, verb=v, dry_run="") for r in resources for v in verbs)


@pytest.mark.parametrize(("form", "members"), [("composite", 10), ("decorator", 20)])
def test_the_example_decorates_its_namespaces_and_a_second_pass_writes_nothing(cluster, form, members):
    api = cluster.api
    port = free_port()
    scope = unique(form)
    controller = yaml.safe_load((EXAMPLE / f"{form}.yaml").read_text().replace(":8000", f":{port}"))
    with cluster.running("hook", sys.executable, EXAMPLE / "hook.py", f"127.0.0.1:{port}"):
        cluster.apply(config_of(scope, {"controller": controller}))
        spaces = in_parallel(
            lambda _: api.new_namespace(form, **{scope: "true", "example.com/profile": "true"}), range(members)
        )

        def stored():
            """The version of each attachment, by its UID."""
            items = (obj["metadata"] for resource in ATTACHMENTS for obj in api.items(resource))
            return {meta["uid"]: meta["resourceVersion"] for meta in items if meta["namespace"] in spaces}

        becomes(lambda: len(stored()), 4 * members, 180)

        # A restarted decorator syncs every namespace again. Its only write is to replace a deleted Deployment.
        api.patch("secrets", spaces[0], "storage", stringData={"key": "mine"})
        before = stored()
        count = writes(cluster)
        cluster.stop("decorator")
        cluster.start("decorator")
        eventually(lambda: cluster.metric("decorator", "nsgate_hook_calls_total", outcome="answered") >= members, 120)
        old = api.delete("deployments.apps", spaces[-1], "viewer")["details"]["uid"]
        new = eventually(lambda: api.get("deployments.apps", spaces[-1], "viewer"))["metadata"]
        assert new["ownerReferences"][0]["name"] == spaces[-1]
        assert stored().items() ^ before.items() == {(old, before[old]), (new["uid"], new["resourceVersion"])}
        becomes(lambda: writes(cluster), count + 2)  # our deletion, and its repair
        assert api.get("secrets", spaces[0], "storage")["data"] == {"key": encoded(b"mine")}

        # A namespace that opts out loses its grant, and keeps its attachments.
        api.label(spaces[1], **{scope: None})
        becomes(lambda: api.items(f"rolebindings.{RBAC}", spaces[1]), [])
        assert len(stored()) == 4 * members
    assert not cluster.client_for(f"{SYSTEM_NS}/nsgate-decorator").may("get", "secrets", spaces[1])
