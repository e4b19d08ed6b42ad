"""Tagging by MutatingAdmissionPolicies in place of the mutating webhook.

The tests that are imported from test_admission.py run again here, with `engine: policy` on each of its scopes.
"""

import pytest

from integration import test_admission
from integration.test_admission import (  # noqa: F401
    STRICT,
    A,
    member,
    test_a_borrowed_key_with_another_value_is_left_alone,
    test_a_dry_run_with_a_generated_name_is_tagged_and_not_stored,
    test_a_tag_cannot_be_kept_outside,
    test_a_tag_cannot_be_set_or_dropped_through_pod_status,
    test_a_thousand_writes_racing_label_flips_all_pass_and_end_right,
    test_a_write_held_up_across_an_opt_in_is_not_refused,
    test_an_object_is_born_with_the_tags_of_all_its_scopes,
    test_an_object_that_escapes_to_twelve_megabytes_is_tagged,
    test_kubectl_replace_keeps_the_tag_and_diff_is_clean,
    test_opting_out_gives_left_and_changes_only_the_label,
)
from support import becomes, labels, path

CONTROLLERS = test_admission.CONTROLLERS
WITH_POLICIES = test_admission.CONFIG.replace("    resources:", "    engine: policy\n    resources:")
CONFIG = WITH_POLICIES.replace("pods, ", "pods, widgets.example.com, ")


@pytest.fixture(scope="module", autouse=True)
def tagging(cluster):
    """Waits until objects are tagged. The API server takes up to a second to start running a new policy."""
    target = path("configmaps", member(cluster)) + "?dryRun=All"
    becomes(lambda: labels(cluster.api.call("POST", target, {"metadata": {"name": "probe"}})), A)


def test_objects_are_born_tagged_with_no_webhook_running(cluster):
    ns = member(cluster)
    widgets = cluster.install_crd("Widget")
    with cluster.stopped("webhook", "keeper"):
        before = cluster.webhook_calls()
        assert labels(cluster.api.create("configmaps", ns, "c")) == A
        assert cluster.webhook_calls() == before
        widget = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"generateName": "w"}}
        target = path(widgets, ns)
        becomes(lambda: cluster.api.send("POST", target, widget).json().get("metadata", {}).get("labels"), A)


def test_a_selector_that_loses_a_term_leaves_no_policy_that_strips_tags(cluster):
    ns = cluster.api.new_namespace(strict="yes")

    def keeps_tag():
        copy = {"metadata": {"generateName": "c", "labels": STRICT}}
        return labels(cluster.api.call("POST", path("configmaps", ns) + "?dryRun=All", copy)) == STRICT

    with cluster.configured(CONFIG.replace("strict=yes", "'strict=yes,tier=gold'")):
        becomes(keeps_tag, False)
    becomes(keeps_tag, True)
    status = cluster.cli("status").stdout
    assert "strict" in status and "earlier config" not in status


def test_prune_removes_a_removed_scopes_policies_before_its_tags(cluster):
    ns = member(cluster, strict="yes")
    cluster.api.create("configmaps", ns, "c")
    without_strict = CONFIG.partition("  - name: strict")[0]
    with cluster.configured(without_strict):
        becomes(lambda: "strict" in cluster.status().data["config.yaml"], False)
        assert "Policies of an earlier config are still tagging" in cluster.cli("status").stdout
        assert cluster.cli("prune", "--yes").stderr == ""
        assert cluster.api.labels("configmaps", ns, "c") == {}


def test_status_detects_a_server_that_accepts_policies_and_ignores_them(cluster):
    complaint = "does not run nsgate's MutatingAdmissionPolicies"
    assert complaint not in cluster.cli("status").stdout
    with cluster.api_server_down():
        cluster._plane._flags = [flag for flag in cluster._plane._flags if "feature-gates" not in flag]
    cluster.apply(CONFIG)
    assert complaint in cluster.cli("status").stdout
