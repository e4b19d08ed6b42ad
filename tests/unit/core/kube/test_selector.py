"""How label selectors are parsed, and which labels they match."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nsgate.core.kube.selector import parse_selector
from nsgate.core.model.membership import is_member
from support import SYSTEM_NS, config, scope_config


@pytest.mark.parametrize(
    ("selector", "labels", "expected"),
    [
        ("a=1", {"a": "1"}, True),
        ("a=1", {}, False),
        ("a!=1", {}, True),
        ("a!=1", {"a": "1"}, False),
        ("a=", {"a": ""}, True),
        ("a=", {}, False),
        ("a in (1, 2),b", {"a": "2", "b": ""}, True),
        ("a in (1, 2),b", {"a": "2"}, False),
        ("a notin (1,2)", {}, True),
        ("!a", {"a": ""}, False),
        ("kubernetes.io/metadata.name=ns", {}, True),
    ],
)
def test_selectors_mean_what_they_mean_to_kubernetes(selector, labels, expected):
    scope = config(scope_config(namespaces={"selector": selector})).scopes[0]
    assert is_member(scope, "ns", labels, SYSTEM_NS) is expected


def test_a_label_written_as_in_yaml_gets_the_hint_to_use_an_equals_sign():
    with pytest.raises(ValueError, match='write "=" and not ":"'):
        parse_selector("example.com/enabled:true")


fragments = st.lists(st.sampled_from([*"ab1*?!=,()[]{}:-#&'\" \n\t\0é", " in ", " notin ", "- ", "---"])).map("".join)


@given(fragments)
def test_a_selector_is_refused_or_survives_being_written_out(text):
    try:
        terms = parse_selector(text)
    except ValueError as refusal:
        assert '"' in str(refusal)
    else:
        assert parse_selector(",".join(map(str, terms))) == terms
