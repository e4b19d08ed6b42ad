"""How many files the webhook keeps when it records reviews to a folder."""

import json

from nsgate.webhook import record
from support import ROOT, SYSTEM_NS

RECORDING = json.loads((ROOT / "tests/recordings/create-without-labels.json").read_text())
CREATE = {key: RECORDING[key] for key in ("apiVersion", "kind", "request")}


def test_a_recorder_keeps_only_its_newest_files(tmp_path, monkeypatch):
    monkeypatch.setattr(record, "MAX_FILES", 3)
    (tmp_path / "mine.json").write_text("{}")
    for number in range(5):  # a new Recorder each time, as after a restart
        record.Recorder(tmp_path)._save(
            json.dumps(CREATE).encode(), {"n": number}, record.Circumstances(1, "mutate", SYSTEM_NS)
        )
    kept = [json.loads(file.read_text()).get("n") for file in sorted(tmp_path.iterdir())]
    assert kept == [None, 2, 3, 4]  # None is mine.json, which is no recording
