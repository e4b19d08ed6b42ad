import json

from nsgate.webhook import record
from support import ROOT, SYSTEM_NS

RECORDINGS = {file.stem: json.loads(file.read_text()) for file in sorted((ROOT / "tests/recordings").glob("*.json"))}
CREATE = {key: RECORDINGS["create-without-labels"][key] for key in ("apiVersion", "kind", "request")}


def test_a_recorder_keeps_only_its_newest_files(tmp_path, monkeypatch):
    monkeypatch.setattr(record, "MAX_FILES", 3)
    (tmp_path / "mine.json").write_text("{}")
    for number in range(5):  # a new one each time, as after a restart
        record.Recorder(tmp_path)._save(
            json.dumps(CREATE).encode(), {"n": number}, record.Circumstances(1, "mutate", SYSTEM_NS)
        )
    assert [json.loads(file.read_text()).get("n") for file in sorted(tmp_path.iterdir())] == [None, 2, 3, 4]
