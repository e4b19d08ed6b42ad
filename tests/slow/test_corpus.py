"""`adopt` over a folder of real operators' manifests, which NSGATE_CORPUS names.

docs/reference/adopt-results.md has the figures.
"""

import os
from pathlib import Path

import pytest

from slow.corpus import survey, table
from support import ROOT

CORPUS = Path(os.environ.get("NSGATE_CORPUS", ROOT.parent / "shared/operators"))


@pytest.mark.skipif(not CORPUS.is_dir(), reason="NSGATE_CORPUS names no folder of manifests")
@pytest.mark.timeout(1200)
def test_every_operator_is_adopted_gains_nothing_and_keeps_no_route_but_its_own_registration():
    found = survey(CORPUS)
    print(table(found))
    for fault in ("is refused", "gains a right", "changes when it is adopted again"):
        assert found.get(fault, []) == [], fault
    assert {fact for fact in found if fact.startswith("adopted, and")} <= {"adopted, and writes its own registration"}
    assert set(found["is called confined"]).isdisjoint(found.get("adopted, and writes its own registration", ()))
    assert len(found.get("is told of an unknown kind", ())) <= len(found["all"]) / 5
