"""How the text of a live list is parsed into namespace names and globs."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nsgate.core.base.errors import Problem
from nsgate.core.model.names import parse_list


@pytest.mark.parametrize(
    "text",
    [
        "a,b-*,no",
        "a b-*\tno",
        "\ufeffa\r\n b-* # mine\r\nno,\r\n",
        '["a", "b-*", "no"]',
        "---\n# mine\n- a\n- b-*\n- no",
    ],
)
def test_every_spelling_of_a_list_reads_the_same(text):
    assert parse_list(text, "list").patterns == ("a", "b-*", "no")


@pytest.mark.parametrize("text", ["a;b", "[a", "a: b", '{"a": 1}', "- a\n- [b]", "- *a", "a\n- b", "-", "Team"])
def test_a_malformed_list_is_refused_with_its_line(text):
    with pytest.raises(Problem, match=r"^list:\d+: "):
        parse_list(text, "list")


fragments = st.lists(st.sampled_from([*"ab1*?!=,()[]{}:-#&'\" \n\t\0é", " in ", " notin ", "- ", "---"])).map("".join)


@given(fragments)
def test_a_list_is_refused_or_holds_only_patterns(text):
    try:
        patterns = parse_list(text, "list").patterns
    except Problem as refusal:
        assert str(refusal).startswith("list")
    else:
        assert all(re.fullmatch(r"!?[-a-z0-9*?]+", pattern) for pattern in patterns)
