"""Checks that this release can read samples of what earlier ones stored: the status, the config and other records.

The samples are literals in this file. Add new cases, and never edit an old one.
"""

from nsgate.core.model import brake
from nsgate.core.model.configfile import parse_config
from nsgate.core.model.grants import scope_of, wanted_bindings
from nsgate.core.model.names import Names
from nsgate.core.model.proxy_reports import Activity, PodWatches, ProxyReport
from nsgate.core.model.status import Status, tag_entry
from nsgate.core.model.tags import Tag
from nsgate.core.sharding.records import GateRecord, Liveness
from nsgate.core.sharding.shard_map import ShardMap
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
    assert [binding.name for binding in bindings] == ["nsgate:ray:system:x:a:b", "nsgate:ray:nsgate-read-ray"]
    assert {scope_of(binding.manifest("team-a")) for binding in bindings} == {"ray"}


def test_a_shards_record_that_holds_its_own_claims_opens_whole():
    entry = (
        "1798260477.5 KLUv/SDK1QMAMgcWF6C1OfmDLTYIWbnR/zQC+P6XtpHlURWH7YoXODaeqVZdAE4Tx0KtLARI2nQDl3bCcV+X4yMdIpfWmpm"
        "P0ZircUdddLzL2drjRa5fOTAzCKmcHOuhhPnlJAwATwgKyBMqAWACsjFcxIUDddc1VwgXhsnJmMQ6KEw="
    )
    replica, liveness = "op-1/u1", Liveness(True, True, True, {"/leases/l": "u"})
    record = GateRecord({replica: liveness}, {"": replica, "team-a": replica}, {"team-b": replica}, ["p"])
    assert ShardMap({"0123456789ab": entry}).records == {"0123456789ab": record}


def test_a_proxys_report_with_no_troubles_opens_whole():
    text = (
        "KLUv/WAWAA0GACINKiBQR7YBiBTsBICAB8pIW95A45qJFGmAD8UR70FxVFUDDHPO2YjGyKdwUxEhLtZAgIBWLjUdKWurT7cfPk7xIStrd7hZZRq"
        "C5LuyOQuUAQzcrwSr7cgCpWwihLLanDE4kOQpCxOWf0ewXZnjSM8qgRflJcgxMFxbzkioC/CZctKC5L4jcdPM/iNJCLlhnKL2NfT7wRdrtepRUx"
        "0nZQjx3tESQ1meW33WKgcAA1sgzmJxQmjSAMQd8+aqgwSzVBQ="
    )
    viewer = "a system:serviceaccount:default:op"
    watches = PodWatches({"pods 0123456789ab": None, "secrets ba9876543210": 8.5}, ["team-a"])
    activity = {viewer: Activity(0, {"GET /api/v1/nodes": 1798260470.0})}
    assert ProxyReport.decode(text) == ProxyReport(1798260477.5, {f"{viewer} u1": watches}, activity=activity)


def test_a_stored_config_whose_selector_nothing_can_match_opens_with_a_warning():
    stored = parse_config("{version: 1, scopes: [{name: a, namespaces: {selector: 'a=1,a=2'}, resources: [pods]}]}", "")
    [warning] = stored.warnings()
    assert warning.startswith("scope a can have no member: no namespace can match a=1,a=2")


def test_an_edit_that_a_brake_holds_stays_held_and_can_still_be_confirmed():
    stored = Status(
        {
            "rule.a": '{"fromConfigMap":"teams"}',
            "list.teams": "team-*",
            "change.a": (
                '{"at":1798546252,"members":2,"joining":0,"leaving":2,"examples":["team-a","team-b"],'
                '"held":"69f38200a9e3930a"}'
            ),
        }
    )
    written = config(
        "{version: 1, scopes: [{name: a, namespaces: {fromConfigMap: teams}, resources: [pods], brake: 1}]}"
    )
    edited_lists = {"teams": Names(["taem-*"])}
    _, lists_in_force = brake.in_force(written, edited_lists, stored)
    assert lists_in_force["teams"].patterns == ("team-*",)
    assert stored.change("a").held == brake.rule_of(written.scope("a"), edited_lists).digest


def test_the_viewers_of_a_removed_scope_and_the_members_admitted_without_a_guard_open():
    stored = Status({"removed.a": '["ops/op"]', "admitted.b": "team-a\nteam-b"})
    assert (stored.former_viewers("a"), stored.admitted) == (["ops/op"], {"b": {"team-a", "team-b"}})
