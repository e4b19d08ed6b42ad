"""Tests `nsgate replay`, which answers saved AdmissionReviews with no cluster, mostly on those in tests/recordings."""

import base64
import json

import pytest
import yaml

from support import ROOT, config, nsgate, scope_config

CONFIG = ROOT / "deploy/config.yaml"
RECORDING = json.loads((ROOT / "tests/recordings/create-without-labels.json").read_text())
CREATE = {key: RECORDING[key] for key in ("apiVersion", "kind", "request")}
ADD = [{"op": "add", "path": "/metadata/labels", "value": {"scope.nsgate.dev/demo": "true"}}]
SHARED = ROOT.parent / "shared/reviews"


def patch_of(answer):
    patch = answer["response"].get("patch")
    return json.loads(base64.b64decode(patch)) if patch else []


@pytest.mark.parametrize(
    "data",
    [
        json.dumps(CREATE, indent=2).encode("utf-16"),
        json.dumps(CREATE["request"]).encode("utf-8-sig"),
        json.dumps([CREATE]).encode(),
        ("# mine\r\n---\r\n" + yaml.safe_dump(CREATE)).encode(),
        b"// mine\n" + json.dumps(CREATE, indent=2).encode(),
        json.dumps(CREATE).replace('"configmaps"', '" ConfigMaps "').replace('"CREATE"', '"create"').encode(),
        b"# mine\n" + json.dumps(CREATE).encode(),
    ],
    ids=["UTF-16", "request with a BOM", "list", "YAML", "// comment", "other case", "# comment"],
)
def test_replay_reads_a_review_however_it_was_saved(tmp_path, data):
    (tmp_path / "review.json").write_bytes(data)
    done = nsgate("replay", "-f", CONFIG, "--namespace-labels", "nsgate.dev/demo=true", "-o", "json", tmp_path)
    assert (done.stderr, patch_of(json.loads(done.stdout))) == ("", ADD)


def test_one_bad_line_on_stdin_hides_no_other():
    done = nsgate("replay", "-f", CONFIG, input="\n".join([json.dumps(CREATE), '{"request": ', json.dumps(CREATE)]))
    assert (done.returncode, done.stdout.count("allowed, unchanged"), done.stderr.count("not valid JSON")) == (1, 2, 1)


def test_replay_prints_the_verdict_and_the_label_diff():
    out = nsgate("replay", "-f", CONFIG, ROOT / "tests/recordings").stdout
    assert "CREATE configmaps team-a/plain: allowed, with changes\n  + scope.nsgate.dev/demo=true\n" in out
    assert "team-b/copy: allowed, with changes\n  - scope.nsgate.dev/demo=true\n  warning: " in out
    assert "nsgate-system/nsgate: refused\n  config.yaml:2: scops: unknown key" in out


def test_expect_fails_on_any_difference(tmp_path):
    def run(labels, *flags, review=CREATE):
        return nsgate("replay", "-f", CONFIG, "--namespace-labels", labels, *flags, input=json.dumps(review))

    saved = tmp_path / "expected.jsonl"
    saved.write_text(run("nsgate.dev/demo=true", "-o", "json").stdout)
    assert run("nsgate.dev/demo=true", "--expect", saved).returncode == 0
    outside = run("", "--expect", saved)
    assert outside.returncode == 1 and "patch: expected" in outside.stderr
    other = run("", "--expect", saved, review={**CREATE["request"], "uid": "other"}).stderr
    assert "no saved response has this uid" in other and "no review has this response's uid" in other


def test_replay_asks_for_a_live_list(tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text(scope_config(namespaces={"fromConfigMap": "teams"}))
    names = tmp_path / "names"
    names.write_text("team-*")
    assert "--list teams=FILE" in nsgate("replay", "-f", file, input=json.dumps(CREATE)).stderr
    assert "with changes" in nsgate("replay", "-f", file, "--list", f"teams={names}", input=json.dumps(CREATE)).stdout


@pytest.mark.skipif(not SHARED.is_dir(), reason="the public reviews are not beside this checkout")
def test_the_public_reviews_get_the_right_answers(tmp_path):
    kinds = ["pods", "deployments.apps", "replicasets.apps", "ingresses.networking.k8s.io"]
    text = scope_config(resources=kinds)
    file = tmp_path / "config.yaml"
    file.write_text(text)
    tag = config(text).scopes[0].tag
    done = nsgate("replay", "-f", file, "--namespace-labels", "a=on", SHARED)
    # The verdicts, by the two digits that begin each file's name. Indented lines are details.
    verdicts = {
        line.removeprefix(f"{SHARED}/")[:2]: line.rpartition(": ")[2]
        for line in done.stdout.splitlines()
        if line[0] != " "
    }
    assert verdicts == {
        **dict.fromkeys(["02", "07", "12", "13", "19", "22", "25"], "allowed, with changes"),
        **dict.fromkeys(["01", "04", "10", "11", "20", "24", "26"], "allowed, unchanged"),
    }
    assert done.stdout.count(f"  + {tag}\n") == 7
    assert done.stderr.endswith("update.yaml:1: the review lacks request.uid, request.resource\n")
