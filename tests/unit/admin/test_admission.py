"""How `nsgate status` compares the stored webhook entries with those that the config calls for."""

from nsgate.admin.status.admission import _differing_entries


def test_an_entry_is_named_if_it_is_missing_changed_unwanted_or_stored_twice():
    wanted = [{"name": name, "timeoutSeconds": 5} for name in ("same", "missing", "changed", "twice")]
    same, _, changed, twice = wanted
    stored = [same, {**changed, "timeoutSeconds": 9}, twice, twice, {"name": "unwanted"}]
    assert _differing_entries(stored, wanted) == ["missing", "changed", "unwanted", "twice"]
