"""The encoding of the records that processes store for each other."""

import msgspec

from nsgate.core.model import compressed


class Record(msgspec.Struct):
    text: str


def test_a_record_comes_back_unless_it_is_corrupt_or_past_the_limit(monkeypatch):
    record = Record("x" * 1000)
    stored = compressed.compress(record)
    assert compressed.decompress(stored, Record) == record
    assert compressed.decompress(stored[:-8], Record) is None
    monkeypatch.setattr(compressed, "_MAX_BYTES", 1000)
    assert compressed.decompress(stored, Record) is None
