"""Each rendered container, run from the image that `make image` has built."""

import json
import os
from contextlib import ExitStack

import pytest
import urllib3
import yaml

from interop.containers import running_pod
from interop.operators import run
from nsgate.core.model import install
from support import ROOT, SYSTEM_NS, becomes, eventually, labels, path, scope_config

PROCESSES = WITHOUT = ("keeper", "webhook", "controller", "proxy", "decorator")
DECORATOR = {"scope": "a", "controller": yaml.safe_load((ROOT / "examples/profiles/decorator.yaml").read_text())}
CONFIG = json.dumps({**json.loads(scope_config(viewers=["default/default"])), "decorators": [DECORATOR]})


@pytest.fixture(scope="module")
def image():
    """Its root, and its settings."""
    name = run("buildah", "from", "--pull-never", os.environ["NSGATE_IMAGE"]).strip()
    try:
        root = run("buildah", "mount", name).strip()
        run("touch", f"{root}/etc/hosts")  # for a mount point, as a runtime makes one
        yield root, json.loads(run("buildah", "inspect", name))["OCIv1"]["config"]
    finally:
        run("buildah", "rm", name)


def answers(url):
    try:
        return urllib3.request("GET", url, retries=False, timeout=3).status == 200
    except urllib3.exceptions.HTTPError:
        return False


def test_every_container_passes_its_probes_and_does_its_work(cluster, image):
    (root, settings), probes = image, []
    user, env = int(settings["User"].partition(":")[0]), [each.split("=", 1) for each in settings["Env"]]
    assert user != 0
    with ExitStack() as stack:
        for name in map(install.process_name, PROCESSES):
            template = cluster.api.get("deployments.apps", SYSTEM_NS, name)["spec"]["template"]
            address = cluster.api.get("services", SYSTEM_NS, name)["spec"]["clusterIP"]

            def command(container, address=address):
                """With no network of its own, it binds its Service's address where a Pod would bind all."""
                return *settings["Entrypoint"], *(each.replace("=:", f"={address}:") for each in container["args"])

            child = stack.enter_context(running_pod(cluster, SYSTEM_NS, template, command, root, user, env))
            [container] = template["spec"]["containers"]
            ports = {each["name"]: each["containerPort"] for each in container["ports"]}
            for probe in (container[f"{each}Probe"]["httpGet"] for each in ("startup", "liveness", "readiness")):
                probes.append((child, f"http://{address}:{ports[probe['port']]}{probe['path']}"))
        for child, url in probes:
            child.wait_until(lambda url=url: answers(url))
        eventually(cluster._is_admitting)
        ns = cluster.api.new_namespace(a="on")
        probe = path("configmaps", ns) + "?dryRun=All", {"metadata": {"name": "probe"}}
        becomes(lambda: labels(cluster.api.call("POST", *probe)), {"scope.nsgate.dev/a": "true"})
        cluster.api.create("configmaps", ns, "seen")
        viewer = cluster.behind_proxy(cluster.client_for("default/default").token)
        becomes(lambda: [each["metadata"]["name"] for each in viewer.items("configmaps")], ["seen"])
        assert not any("Traceback" in child.stderr.read_text() for child, _ in probes)
