import itertools

import pytest

from nsgate.core.model.drain import Look, State, next_state

TABLE = """
    OUT       member   drains         -          MEMBER
    OUT       left     drains         -          OUT
    MEMBER    left     drains         -          DRAINING
    MEMBER    left     grants         -          OUT
    MEMBER    unknown  drains         -          MEMBER
    DRAINING  unknown  drains         CLEAR      DRAINING
    DRAINING  left     drains         BLOCKED    DRAINING
    DRAINING  left     drains         CLEAR      CLOSING
    DRAINING  left     drains         CUT_SHORT  OUT
    DRAINING  left     grants         -          OUT
    DRAINING  member   drains         -          MEMBER
    CLOSING   left     drains         -          CLOSING
    CLOSING   left     drains         CLEAR      OUT
    CLOSING   left     drains         BLOCKED    REOPENED
    CLOSING   member   drains         -          MEMBER
    CLOSING   left     drains,ending  -          DRAINING
    REOPENED  left     drains         BLOCKED    REOPENED
    REOPENED  left     drains         CLEAR      CLOSING
    REOPENED  left     drains         CUT_SHORT  OUT
    MEMBER    member   ending         -          MEMBER
    MEMBER    member   grants,ending  -          DRAINING
    OUT       unknown  grants,ending  -          DRAINING
    OUT       left     drains,ending  -          OUT
    DRAINING  member   grants,ending  BLOCKED    DRAINING
    DRAINING  member   grants,ending  CLEAR      RELEASED
    DRAINING  left     drains,ending  CUT_SHORT  RELEASED
    RELEASED  member   drains,ending  -          RELEASED
"""


@pytest.mark.parametrize("row", [" ".join(line.split()) for line in TABLE.strip().splitlines()])
def test_each_state_leads_where_the_table_says(row):
    before, member, facts, look, after = row.split()
    given = {"drains": "drains" in facts, "grants": "grants" in facts, "terminating": "ending" in facts}
    member = {"member": True, "left": False, "unknown": None}[member]
    assert next_state(State[before], member=member, look=Look.__members__.get(look), **given) is State[after]


def test_without_a_look_a_second_review_changes_nothing():
    for state, member, *facts in itertools.product(State, (True, False, None), *[(True, False)] * 3):
        given = {"member": member, **dict(zip(("terminating", "drains", "grants"), facts, strict=True))}
        assert next_state(once := next_state(state, **given), **given) is once
