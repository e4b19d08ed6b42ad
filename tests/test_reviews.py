"""The webhook's HTTP face and `nsgate replay`, on reviews recorded from a real API server."""

import base64
import copy
import io
import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from nsgate.core.base.errors import Problem
from nsgate.core.model.configfile import read_config
from nsgate.webhook import record
from nsgate.webhook.app import Reviewer
from nsgate.webhook.decide import Facts
from nsgate.webhook.replay import Setting, replay
from nsgate.webhook.review import MAX_BYTES
from nsgate.webhook.saved import Saved
from support import ROOT, SYSTEM_NS, config, nsgate, scope_config

CONFIG = ROOT / "deploy/config.yaml"
RECORDINGS = {file.stem: json.loads(file.read_text()) for file in sorted((ROOT / "tests/recordings").glob("*.json"))}
CREATE = {key: RECORDINGS["create-without-labels"][key] for key in ("apiVersion", "kind", "request")}
MEMBER = {"nsgate.dev/demo": "true"}
ADD = [{"op": "add", "path": "/metadata/labels", "value": {"scope.nsgate.dev/demo": "true"}}]
SHARED = ROOT.parent / "shared/reviews"


def patch_of(answer):
    return json.loads(base64.b64decode(answer["response"].get("patch", "W10=")))


@pytest.fixture
def webhook(aiohttp_client, aiohttp_raw_server):
    async def start(namespace_labels=MEMBER):
        async def inquire(*_):
            return Facts(read_config(str(CONFIG)), SYSTEM_NS, namespace_labels)

        return await aiohttp_client(await aiohttp_raw_server(Reviewer(inquire).handle))

    return start


@pytest.mark.parametrize("name", RECORDINGS)
async def test_a_recorded_review_gets_its_recorded_answer(webhook, name):
    recording = RECORDINGS[name]
    client = await webhook(recording["nsgate"]["namespaceLabels"])
    reply = await client.post(f"/{recording['nsgate']['phase']}", json=recording)
    assert (await reply.json())["response"] == recording["response"]


async def test_v1beta1_is_answered_in_kind(webhook):
    reply = await (await webhook()).post("/mutate", json={**CREATE, "apiVersion": "admission.k8s.io/v1beta1"})
    answer = await reply.json()
    assert (answer["apiVersion"], patch_of(answer)) == ("admission.k8s.io/v1beta1", ADD)


@pytest.mark.parametrize("chunked", [None, True])
@pytest.mark.parametrize(("extra", "status"), [(0, 200), (1, 413)])
async def test_bodies_are_taken_up_to_32_mib(webhook, extra, status, chunked):
    body = json.dumps(CREATE).encode().ljust(MAX_BYTES + extra)
    assert (await (await webhook()).post("/mutate", data=io.BytesIO(body), chunked=chunked)).status == status


async def test_a_client_that_asks_before_it_sends_is_told_to_go_on(webhook):
    assert patch_of(await (await (await webhook()).post("/mutate", json=CREATE, expect100=True)).json()) == ADD


@pytest.mark.parametrize(
    ("method", "target", "status"),
    [("POST", "/mutate/demo/inside?timeout=5s", 200), ("GET", "/mutate", 405), ("POST", "/mutate/demo", 404)],
)
async def test_only_posts_to_its_routes_are_reviews(webhook, method, target, status):
    assert (await (await webhook()).request(method, target, json=CREATE)).status == status


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"", "not JSON"),
        (b"\xff{", "not JSON"),
        (b"[]", "not an AdmissionReview"),
        (b'{"x":' + b"[" * 100_000, "not JSON"),
        (b'{"kind": "Pod"}', 'it must be "AdmissionReview"'),
        (json.dumps({**CREATE, "apiVersion": "v2"}), 'apiVersion is "v2"'),
        (
            json.dumps({**CREATE, "request": {"operation": "UPDATE"}}),
            "lacks request.uid, request.resource, request.object",
        ),
        (json.dumps({**CREATE, "request": {"object": {"metadata": {"labels": []}}}}), "request.object.metadata.labels"),
    ],
    ids=range(8),
)
async def test_a_malformed_request_gets_400_and_the_reason(webhook, body, reason):
    reply = await (await webhook()).post("/validate", data=body)
    assert (reply.status, reason in await reply.text()) == (400, True)


def places(value, at=()):
    yield at
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield from places(inner, (*at, key))


@given(
    st.sampled_from([(name, at) for name, each in RECORDINGS.items() for at in places(each) if 0 < len(at) < 6]),
    st.sampled_from([None, "", "x", 1, 1.5, True, [], {}, [None], {"x": None}, "\ud800"]),
)
def test_a_damaged_review_is_answered_or_refused(place, value):
    name, (*parents, key) = place
    review = inner = copy.deepcopy(RECORDINGS[name])
    for parent in parents:
        inner = inner[parent]
    inner[key] = value
    try:
        assert "allowed" in replay(Saved("here", review), Setting(read_config(str(CONFIG)))).answer["response"]
    except Problem as refusal:
        assert str(refusal).startswith("here: ")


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
    ids=range(7),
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

    (saved := tmp_path / "expected.jsonl").write_text(run("nsgate.dev/demo=true", "-o", "json").stdout)
    assert run("nsgate.dev/demo=true", "--expect", saved).returncode == 0
    assert ((done := run("", "--expect", saved)).returncode, "patch: expected" in done.stderr) == (1, True)
    other = run("", "--expect", saved, review={**CREATE["request"], "uid": "other"}).stderr
    assert "no saved response has this uid" in other and "no review has this response's uid" in other


def test_replay_asks_for_a_live_list(tmp_path):
    (file := tmp_path / "config.yaml").write_text(scope_config(namespaces={"fromConfigMap": "teams"}))
    (names := tmp_path / "names").write_text("team-*")
    assert "--list teams=FILE" in nsgate("replay", "-f", file, input=json.dumps(CREATE)).stderr
    assert "with changes" in nsgate("replay", "-f", file, "--list", f"teams={names}", input=json.dumps(CREATE)).stdout


def test_a_recorder_keeps_only_its_newest_files(tmp_path, monkeypatch):
    monkeypatch.setattr(record, "MAX_FILES", 3)
    (tmp_path / "mine.json").write_text("{}")
    for number in range(5):  # a new one each time, as after a restart
        record.Recorder(tmp_path)._save(
            json.dumps(CREATE).encode(), {"n": number}, record.Circumstances(1, "mutate", SYSTEM_NS)
        )
    assert [json.loads(file.read_text()).get("n") for file in sorted(tmp_path.iterdir())] == [None, 2, 3, 4]


@pytest.mark.skipif(not SHARED.is_dir(), reason="the public reviews are not beside this checkout")
def test_the_public_reviews_get_the_right_answers(tmp_path):
    kinds = ["pods", "deployments.apps", "replicasets.apps", "ingresses.networking.k8s.io"]
    (file := tmp_path / "config.yaml").write_text(text := scope_config(resources=kinds))
    tag = config(text).scopes[0].tag
    done = nsgate("replay", "-f", file, "--namespace-labels", "a=on", SHARED)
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
