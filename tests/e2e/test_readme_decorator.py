"""The config in docs/guides/run-a-decorator.md, with the example's hook in a Pod behind a Service."""

from e2e import images, manual
from e2e.user import TIMEOUT, until
from support import ROOT, SYSTEM_NS

EXAMPLE = ROOT / "examples/profiles"
SCOPE_LABEL = "pipelines.kubeflow.org/enabled=true"
PARENT_LABEL = "example.com/profile=true"  # the example's controller and hook select a parent by it


def start_hook(kube):
    """Runs the example's hook behind a Service. Its Pod uses nsgate's image, for the Python in it."""
    kube.kubectl("create", "configmap", "hook", "-n", "kubeflow", f"--from-file={EXAMPLE / 'hook.py'}")
    container = {
        "name": "hook",
        "image": kube.image,
        "command": ["python", "/hook/hook.py", ":8000"],
        "volumeMounts": [{"name": "hook", "mountPath": "/hook"}],
    }
    volume = {"name": "hook", "configMap": {"name": "hook"}}
    pod = {"containers": [container], "volumes": [volume], "terminationGracePeriodSeconds": 0}
    labels = {"app": "hook"}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    metadata = {"name": "hook", "namespace": "kubeflow"}
    kube.apply({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})
    kube.kubectl("expose", "deployment/hook", "-n", "kubeflow", "--port=8000")


def attachments(kube, namespace):
    """The UID of each object that the namespace owns, by its kind and name."""
    found = kube.items("secrets,configmaps,deployments,services", "-n", namespace)
    return {
        f"{item['kind']}/{item['metadata']['name']}": item["metadata"]["uid"]
        for item in found
        if item["metadata"].get("ownerReferences")
    }


def test_a_member_gets_attachments_that_run_and_come_back(kube, user):
    kube.load_image(images.nginx_archive())
    user.create_namespace("kubeflow")
    start_hook(kube)
    controller = (EXAMPLE / "decorator.yaml").read_text()
    (user.folder / "decorator-controller.yaml").write_text(controller.replace("127.0.0.1", "hook"))  # a bare host name
    user.install(manual.block("docs/guides/run-a-decorator.md", "yaml", "decorators:"))

    # Both namespaces have the parent's label, but only one is a member of the scope.
    user.create_namespace("outsider", PARENT_LABEL)
    user.create_namespace("member", SCOPE_LABEL, PARENT_LABEL)
    until(lambda: "Welcome to nginx" in user.page_of("member", "viewer"), True)
    made = attachments(kube, "member")
    assert set(made) == {"Secret/storage", "ConfigMap/settings", "Deployment/viewer", "Service/viewer"}
    assert attachments(kube, "outsider") == {}

    kube.kubectl("delete", "configmap/settings", "-n", "member")
    until(lambda: set(attachments(kube, "member")), set(made))
    user.assert_healthy("keeper", "controller", "decorator")

    # A restarted decorator keeps the existing attachments. Serving a new member shows that it is at work.
    made = attachments(kube, "member")
    kube.kubectl("rollout", "restart", "deployment/nsgate-decorator", "-n", SYSTEM_NS)
    user.wait_for_deployments(SYSTEM_NS)
    kube.kubectl("label", "namespace", "outsider", SCOPE_LABEL)
    until(lambda: set(attachments(kube, "outsider")), set(made))
    assert attachments(kube, "member") == made
    kube.kubectl("delete", "namespace", "member", TIMEOUT)
