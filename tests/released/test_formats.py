"""What a release has stored must open in every later one. Add cases here; never edit one."""

from nsgate.core.model.config import Tag
from nsgate.core.model.grants import scope_of, wanted_bindings
from nsgate.core.model.status import Status, tag_entry
from support import SYSTEM_NS, config

STATUS_V1 = {
    "version": "1",
    "config.yaml": (
        "version: 1\nscopes:\n- name: ray\n  namespaces:\n    selector: ray.io/enabled=true\n  resources:\n  - pods\n"
        "  - name: secrets\n    watch: namespaced\n  grants:\n  - clusterRole: system:x\n    serviceAccount: a/b\n"
    ),
    "problems": '["cannot patch pods a/b: 403"]',
    "tag.0f0a32e32e6aacce": '{"resource": "pods", "key": "scope.nsgate.dev/ray", "value": "true"}',
    "finalizer.0": '{"resource": "namespaces", "finalizer": "metacontroller.io/decoratorcontroller-d"}',
    "held.ray": "team-a\nteam-b",
    "draining.ray": '{"team-b":{"since":"2026-12-25T08:00:00.000+00:00","waitingFor":["pods/p: ray.io/x"]}}',
}


def test_a_version_1_status_opens_whole():
    status, tag = Status(STATUS_V1), Tag("scope.nsgate.dev/ray", "true")
    assert (status.tags(), status.held) == ({("pods", tag)}, {"ray": {"team-a", "team-b"}})
    assert status.finalizers() == {("namespaces", "metacontroller.io/decoratorcontroller-d")}
    assert (status.draining("ray")["team-b"].waiting_for, len(status.problems())) == (["pods/p: ray.io/x"], 1)
    assert tag_entry("pods", tag)[0] in STATUS_V1  # prune finds the record by this key


def test_a_version_1_config_keeps_its_tag_and_the_names_of_its_grants():
    [scope] = config(STATUS_V1["config.yaml"]).scopes
    bindings = wanted_bindings(scope, SYSTEM_NS)
    assert str(scope.tag) == "scope.nsgate.dev/ray=true"
    assert [each.name for each in bindings] == ["nsgate:ray:system:x:a:b", "nsgate:ray:nsgate-read-ray"]
    assert {scope_of(each.manifest("team-a")) for each in bindings} == {"ray"}
