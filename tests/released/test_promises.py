"""Checks that this release can read all that each earlier release stored in a cluster.

Every test runs once for each folder vN, which capture.py filled from that release. Add folders, and never edit one.
"""

import json
from datetime import datetime
from pathlib import Path

import pytest
from typer.testing import CliRunner

from nsgate.certs.renew import Secrets, listed_cas, renew
from nsgate.certs.secrets import secret_data
from nsgate.cli import app
from nsgate.core.model import brake, install, status
from nsgate.core.model.clusters import read_secret
from nsgate.core.model.configfile import dump_config, parse_config, read_config
from nsgate.core.model.grants import scope_of, wanted_bindings
from nsgate.deploy.render.manifests import render
from support import SYSTEM_NS


@pytest.fixture(params=sorted(Path(__file__).parent.glob("v*")), ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def stored(release):
    """The stored objects by their names, and under "at" the time of the capture."""
    saved = json.loads((release / "stored.json").read_text())
    return {"at": datetime.fromisoformat(saved["at"]), **{obj["metadata"]["name"]: obj for obj in saved["objects"]}}


@pytest.fixture
def config(release):
    return read_config(str(release / "config.yaml"))


def test_the_config_means_what_it_meant(config, stored):
    text = stored["nsgate"]["data"]["config.yaml"]
    assert dump_config(config) == text == dump_config(parse_config(text, "stored"))
    assert render(config)


def test_every_part_of_the_status_can_be_read(config, stored):
    found = status.Status(stored["nsgate-status"]["data"])
    assert (found.tags(), found.finalizers()) == (status.tags_of(config), status.finalizers_of(config))
    assert dict(status.tag_entry(*applied) for applied in found.tags()).items() <= found.data.items()
    assert found.held["a"] == {"team-a"}
    assert found.draining("a")["team-a"].waiting_for == ["configmaps/held: example.com/x"]
    assert [problem.message for problem in found.problems()] == json.loads(found.data["problems"]) != []
    assert found.data[status.LIST + "teams"] == "team-*"
    assert status.GRANTED in found.data


def test_the_stored_grants_are_the_ones_that_this_release_wants(config, stored):
    for binding in wanted_bindings(config.scope("a"), SYSTEM_NS) + wanted_bindings(config.scope("listed"), SYSTEM_NS):
        found, wanted = stored[binding.name], binding.manifest("team-a")
        assert scope_of(found) == binding.scope
        assert found["roleRef"] == wanted["roleRef"]
        assert found["subjects"] == wanted["subjects"]
        found["metadata"]["labels"].setdefault("nsgate.dev/granted-in", "team-a")  # which the keeper adds
        assert wanted["metadata"].items() <= found["metadata"].items()


def test_the_certificates_are_kept_and_the_cas_key_is_in_a_secret_of_its_own(stored):
    found = Secrets(ca=secret_data(stored.get("nsgate-ca-key", {})), serving=secret_data(stored["nsgate-tls"]))
    kept = renew(found, install.served_hosts(SYSTEM_NS), stored["at"], trusted=listed_cas(found))
    assert {**kept.ca, **kept.serving} == {**found.ca, **found.serving}
    assert (set(kept.ca), set(kept.serving)) == ({"ca.crt", "ca.key"}, {"ca.crt", "tls.crt", "tls.key"})


def test_a_clusters_secret_opens(stored):
    remote = read_secret("nsgate", stored["far"], ())
    assert (remote.problem, remote.kubeconfig.token, bool(remote.kubeconfig.ca)) == (None, "made-up", True)


def test_recordings_get_their_recorded_answers(release):
    folder = release / "recordings"
    done = CliRunner().invoke(app, ["replay", "-f", f"{release}/config.yaml", "--expect", str(folder), str(folder)])
    assert done.exit_code == 0, done.output
    assert "with changes" in done.stdout


def test_what_is_stored_for_viewers_brakes_and_controllers_opens(config, stored):
    found = status.Status(stored["nsgate-status"]["data"])
    for scope in config.scopes:
        rule = brake.accepted(scope.name, found)
        assert (rule and rule.namespaces) == (scope.namespaces if scope.brake else None)
        if status.BACKFILLED + scope.name in found.data:
            assert (list(found.backfilled(scope)), found.retagging(scope)) == (["team-a"], status.Retagging())
    for controller in config.controllers:
        assert controller.finalizer in {finalizer for _, finalizer in found.finalizers()}
