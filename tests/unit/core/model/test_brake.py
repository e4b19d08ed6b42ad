"""Which edits of a scope move more namespaces than its brake allows, and which only opt one namespace out."""

import pytest

from nsgate.core.model.brake import MembershipRule, exceeds, opted_out
from nsgate.core.model.names import Names
from nsgate.core.model.namespaces import Namespaces

OLD, NEW = (MembershipRule(Namespaces.model_validate({"selector": text}), None) for text in ("a=yes", "a=yse"))


@pytest.mark.parametrize(
    ("limit", "new", "before", "after", "too_much"),
    [
        ("25%", NEW, "abcdefgh", "abcdef", False),
        ("25%", NEW, "abcdefgh", "abcdefx", True),
        ("2", OLD, "abcd", "ab", False),
        ("2", OLD, "abcd", "a", True),
        ("0%", OLD, "a", "", False),
        ("0%", NEW, "a", "", True),
        ("0%", NEW, "a", "a", False),
        ("50%", OLD, "", "ab", True),
    ],
)
def test_joins_and_leaves_count_together_but_one_namespace_by_name_never_does(limit, new, before, after, too_much):
    """Each letter of `before` and `after` is one member."""
    assert exceeds(limit, OLD, new, {*before}, {*after}) == too_much


@pytest.mark.parametrize(
    ("later", "name"),
    [
        ("b t*", "a"),
        ("a b t* !t1", "t1"),
        ("b t* !a", "a"),
        ("t*", None),
        ("a b", None),
        ("a b t* !t?", None),
        ("a b c t*", None),
    ],
)
def test_an_edit_that_only_takes_one_namespace_out_is_told_from_others(later, name):
    assert opted_out(Names(["a", "b", "t*"]), Names(later.split())) == name
