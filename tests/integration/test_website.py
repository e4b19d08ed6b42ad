"""The example operator examples/website.py, run under the ServiceAccount that nsgate renders for it."""

import re

import pytest

from support import RBAC, ROOT, SYSTEM_NS, becomes, eventually, labels, nsgate, total, unique

CONFIG = (ROOT / "examples/website.yaml").read_text().replace("examples/", f"{ROOT}/examples/")
WITHOUT = ("controller",)
CONTROLLERS = ("garbagecollector", "namespace")
FLAGS = ("--enable-admission-plugins=OwnerReferencesPermissionEnforcement",)  # as on OpenShift
SITES = "websites.example.com"
PROCESS = "operator-website"
LABEL = "example.com/websites"


@pytest.fixture(scope="module", autouse=True)
def crd(cluster):
    cluster.kubectl("apply", "-f", str(ROOT / "examples/website-crd.yaml"))
    eventually(lambda: cluster.api.get(SITES))


def create_site(cluster, ns, name="w", **spec):
    cluster.api.create(
        SITES, ns, name, apiVersion="example.com/v1", kind="Website", spec=spec or {"image": "web", "secret": "s"}
    )


def condition(cluster, ns):
    """Returns the reason and the observed generation of the Website's condition."""
    found = cluster.api.get(SITES, ns, "w").get("status", {}).get("conditions") or [{}]
    return found[0].get("reason"), found[0].get("observedGeneration")


@pytest.fixture
def ns(cluster):
    """A new member with the Website "w" and its Secret "s", which the operator has deployed."""
    ns = cluster.api.new_namespace(**{LABEL: "true"})
    create_site(cluster, ns)
    becomes(lambda: condition(cluster, ns), ("NoSecret", 1))
    cluster.api.create("secrets", ns, "s")
    becomes(lambda: condition(cluster, ns), ("Applied", 1))
    return ns


def template(cluster, ns):
    return cluster.api.get("deployments.apps", ns, "w")["spec"]["template"]


def test_it_is_at_most_forty_lines():
    lines = (ROOT / "examples/website.py").read_text().splitlines()[1:]
    assert len([line for line in lines if line.strip()]) <= 40


def test_children_come_back_and_follow_the_site_and_its_secret(cluster, ns):
    before = cluster.api.get("services", ns, "w")
    assert labels(before) == {"scope.nsgate.dev/websites": "true"}
    assert before["metadata"]["ownerReferences"][0]["name"] == "w"

    # A child that is deleted or edited is restored.
    cluster.api.delete("services", ns, "w")
    eventually(lambda: cluster.api.get("services", ns, "w"))
    cluster.api.patch("services", ns, "w", spec={"ports": [{"name": "http", "port": 81}]})
    becomes(lambda: [port["port"] for port in cluster.api.get("services", ns, "w")["spec"]["ports"]], [80])

    # A change of the Secret or of the Website reaches the Deployment.
    version = cluster.api.patch("secrets", ns, "s", stringData={"k": "v"})["metadata"]["resourceVersion"]
    becomes(lambda: template(cluster, ns)["metadata"]["annotations"], {"example.com/secret-version": version})
    cluster.api.patch(SITES, ns, "w", spec={"image": "new"})
    becomes(
        lambda: (template(cluster, ns)["spec"]["containers"][0]["image"], condition(cluster, ns)),
        ("new", ("Applied", 2)),
    )


def test_at_rest_it_sends_no_write_also_after_a_restart(cluster, ns):
    def writes(**more):
        """Returns the API server's count of the writes to the children and to the Websites' status."""
        text = cluster.api.send("GET", "/metrics").data.decode()
        found = [
            total(text, "apiserver_request_total", resource=resource, verb=verb, **more)
            for resource in ("deployments", "services")
            for verb in ("POST", "PATCH", "APPLY")
        ]
        return sum(found) + total(text, "apiserver_request_total", resource="websites", subresource="status")

    def poke():
        """Changes a label of the Website, and waits until the handler has run."""
        calls = cluster.metric(PROCESS, "nsgate_handler_seconds_count", handler="deploy")
        cluster.api.patch(SITES, ns, "w", metadata={"labels": {"poke": unique("poke")}})
        eventually(lambda: cluster.metric(PROCESS, "nsgate_handler_seconds_count", handler="deploy") > calls)

    before = writes()
    poke()
    assert writes() == before

    # After a restart the operator may send dry runs, so only real writes are counted.
    before = writes(dry_run="")
    with cluster.stopped(PROCESS):
        pass
    eventually(lambda: cluster.metric(PROCESS, "nsgate_handler_calls_total", handler="deploy"))
    poke()
    assert (writes(dry_run=""), cluster.metric(PROCESS, "nsgate_handler_errors_total")) == (before, 0)
    assert 'nsgate_handler_queue_age_seconds{handler="deploy"}' in cluster.health(PROCESS, "/metrics").data.decode()


def test_an_opt_out_drains_until_deletion_has_cleaned_up(cluster, ns):
    cluster.api.create("configmaps", ns, "w-cache")
    cluster.api.label(ns, **{LABEL: None})
    wanted = [f"{SITES}/w: cleanup.nsgate.dev/website"]
    eventually(lambda: (entry := cluster.status().draining("websites").get(ns)) and entry.waiting_for == wanted)
    cluster.api.delete(SITES, ns, "w")
    becomes(
        lambda: [cluster.api.items(resource, ns) for resource in (SITES, "configmaps", f"rolebindings.{RBAC}")],
        [[]] * 3,
    )


def test_a_site_that_does_not_fit_gets_an_event_and_stops_no_other(cluster, ns):
    create_site(cluster, ns, "bad", image=["hunter2"])
    create_site(cluster, ns, "good")
    [event] = eventually(lambda: [event for event in cluster.api.items("events", ns) if event["reason"] == "Invalid"])
    assert "spec.secret: Field required" in event["message"]
    assert "hunter2" not in event["message"] + cluster.logs(PROCESS)
    eventually(lambda: cluster.api.get("services", ns, "good"))


def test_it_writes_in_members_only_and_the_default_controller_nowhere(cluster, ns):
    own, default = (cluster.client_for(f"{SYSTEM_NS}/nsgate-{process}") for process in (PROCESS, "controller"))
    asked = [
        ("patch", "services", ns),
        ("patch", "services", "default"),
        ("get", "secrets", "default"),
        ("delete", SITES, ns),
    ]
    assert [own.may(*question) for question in asked] == [True, False, False, False]
    assert not default.may("patch", "services", ns)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('map("secrets")', 'map("pods")', "bad.py:27: pods is outside the scope; add it to the scope's resources"),
        ("def by_secret(site: Website)", "def by_secret(site, ctx)", r"bad.py:22: .* write def handler\(obj\)"),
    ],
)
def test_a_wrong_handler_fails_at_start_with_its_line_and_the_fix(cluster, tmp_path, old, new, said):
    (tmp_path / "bad.py").write_text((ROOT / "examples/website.py").read_text().replace(old, new))
    kubeconfig = cluster.kubeconfig_for(f"{SYSTEM_NS}/nsgate-{PROCESS}")
    done = nsgate("controller", "--handlers", tmp_path / "bad.py", "--name=website", "--kubeconfig", kubeconfig)
    assert done.returncode == 1 and re.search(said, done.stderr), done.stderr
