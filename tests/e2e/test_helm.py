"""The chart, installed by the commands in docs/guides/install.md, and uninstalled by its own Job."""

from e2e import manual
from e2e.user import TIMEOUT, until
from support import SYSTEM_NS, labels, scope_config

GRANT = {"clusterRole": "view", "serviceAccount": "default/default"}
KINDS = "clusterroles,configmaps,flowschemas,leases,rolebindings"


def test_an_uninstall_strands_nothing(kube, user):
    def tags():
        return labels(kube.get("configmap/stored", "-n", "member"))

    def objects_of_nsgate():
        return [name for name in kube.kubectl("get", KINDS, "-A", "--output=name").split() if "nsgate" in name]

    (user.folder / "scopes").mkdir()
    (user.folder / "scopes/a.yaml").write_text(scope_config(grants=[GRANT], viewers=["default/default"]))
    user.create_namespace("member", "a=on")
    kube.kubectl("create", "configmap", "stored", "-n", "member")
    write_chart, install = manual.commands(manual.block("docs/guides/install.md", "sh", "helm upgrade --install"))
    user.type(write_chart)
    user.delete_namespace_afterwards(SYSTEM_NS)  # Helm makes it, and leaves it
    user.type(f"{install} --set networkPolicy.enabled=true,flowSchema.enabled=true")
    user.wait_for_deployments(SYSTEM_NS)
    until(tags, {"scope.nsgate.dev/a": "true"})
    until(lambda: len(kube.items("rolebindings", "-n", "member")), 1)
    until(lambda: "configmap/nsgate-ca" in objects_of_nsgate(), True)

    kube.helm("uninstall", "nsgate", "-n", SYSTEM_NS, TIMEOUT)
    until(lambda: kube.items("pods", "-n", SYSTEM_NS), [])  # so no process is left that could write something again
    assert tags() == {}
    assert objects_of_nsgate() == []
    kube.kubectl("delete", "namespace", "member", TIMEOUT)
