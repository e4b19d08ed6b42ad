"""A label's way to a controller, with each of nsgate's processes in its Pod."""

from support import ROOT, SYSTEM_NS, becomes


def test_a_label_tags_new_objects(kube):
    kube.shell(f"nsgate manifests -f deploy/config.yaml --image {kube.image} | kubectl apply -f -", ROOT)
    kube.kubectl("wait", "deployments", "--all", "-n", SYSTEM_NS, "--for=condition=Available", "--timeout=300s")
    kube.kubectl("create", "namespace", "tagged")
    kube.nsgate("enable", "demo", "tagged", "--wait")
    create = "create", "configmap", "new", "-n", "tagged", "--dry-run=server", "-o=jsonpath={.metadata.labels}"
    becomes(lambda: kube.kubectl(*create), '{"scope.nsgate.dev/demo":"true"}')
    kube.nsgate("uninstall", "--yes")
    kube.kubectl("delete", "namespace", "tagged")
