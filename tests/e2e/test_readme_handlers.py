"""Builds two Python operators into images and runs them: examples/website.py, and the handler in the README."""

import shutil

import pytest
import yaml

from e2e import images, manual
from e2e.packages import fingerprint
from e2e.user import TIMEOUT, until
from support import ROOT

IMAGE = "localhost/website"
LABEL = "example.com/websites=true"


@pytest.fixture
def run_operator(kube, user):
    """Builds a module into an image by the guide's Dockerfile, and installs a config that names it."""
    shutil.copytree(ROOT / "examples", user.folder / "examples")
    user.delete_afterwards("-f", user.folder / "examples/website-crd.yaml")

    def run(source, config):
        context = user.folder / "image"
        context.mkdir()
        (context / "website.py").write_text(source)
        template = manual.block("docs/guides/write-an-operator.md", "dockerfile", "FROM")
        dockerfile = template.replace("YOUR_IMAGE", kube.image)
        (context / "Dockerfile").write_text(dockerfile)
        name = f"{IMAGE}:{fingerprint(dockerfile, source)}"
        archive = user.folder / "website.tar"
        images.build(name, context / "Dockerfile", context, archive)
        kube.load_image(archive)
        archive.unlink()
        user.install(yaml.safe_dump(config).replace("WEBSITE_IMAGE", name))

    return run


def website_config():
    """The example's scope, with the controller as docs/guides/write-an-operator.md deploys it."""
    config = yaml.safe_load((ROOT / "examples/website.yaml").read_text())
    return config | yaml.safe_load(manual.block("docs/guides/write-an-operator.md", "yaml", "controllers:"))


def test_the_website_example_serves_a_site_and_cleans_up(kube, user, run_operator, request):
    def colour():
        return kube.kubectl("exec", "deployment/shop", "--", "sh", "-c", "echo $colour", check=False)

    kube.load_image(images.nginx_archive())
    run_operator((ROOT / "examples/website.py").read_text(), website_config())
    request.addfinalizer(lambda: kube.kubectl("label", "namespace", "default", "example.com/websites-"))
    user.delete_afterwards("secret/settings")
    user.type(manual.block("docs/guides/write-an-operator.md", "sh", "website-crd.yaml"))
    kube.kubectl("wait", "website/shop", "--for=condition=Deployed", TIMEOUT)
    until(lambda: "Welcome to nginx" in user.page_of("default", "shop"), True)
    assert colour() == "blue\n"

    # A changed Secret reaches the site's Pod, and a deleted Service comes back.
    kube.kubectl("patch", "secret/settings", "--patch", '{"stringData": {"colour": "green"}}')
    until(colour, "green\n")
    kube.kubectl("delete", "service/shop")
    until(lambda: "Welcome to nginx" in user.page_of("default", "shop"), True)

    # Deleting the Website removes its children, and also its cache, which has no owner reference.
    kube.kubectl("create", "configmap", "shop-cache")
    kube.kubectl("delete", "website/shop", TIMEOUT)
    assert kube.get("configmap/shop-cache") is None
    kube.kubectl("wait", "--for=delete", "deployment/shop", "service/shop", TIMEOUT)
    user.assert_healthy("keeper", "webhook", "controller", "operator-website")


def test_the_readmes_handler_publishes_in_members_only(kube, user, run_operator):
    config = website_config()
    config["scopes"][0]["resources"] = ["websites.example.com", "configmaps"]
    config["controllers"][0]["writes"] = ["configmaps", {"name": "websites.example.com", "verbs": ["patch"]}]
    user.type("kubectl apply -f examples/website-crd.yaml")
    run_operator(manual.block("README.md", "python", "Controller()"), config)
    user.create_namespace("outsider")
    user.create_namespace("member", LABEL)
    for namespace in ("outsider", "member"):
        metadata = {"name": "shop", "namespace": namespace}
        kube.apply({"apiVersion": "example.com/v1", "kind": "Website", "metadata": metadata, "spec": {"title": "Shop"}})
    kube.kubectl("wait", "website/shop", "-n", "member", "--for=condition=Published", TIMEOUT)
    assert kube.get("configmap/shop", "-n", "member")["data"] == {"title": "Shop"}
    assert kube.get("configmap/shop", "-n", "outsider") is None
    user.assert_healthy("keeper", "webhook", "controller", "operator-website")
