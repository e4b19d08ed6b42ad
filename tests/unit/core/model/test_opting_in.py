"""The hints for a namespace whose label nearly matches a scope's selector."""

import pytest

from nsgate.core.model.opting_in import near_misses
from support import config, scope_config

SELECTOR = config(scope_config(namespaces={"selector": "example.com/db=true,!frozen"})).scopes[0].namespaces.selector


@pytest.mark.parametrize(
    ("labels", "remarks"),
    [
        ({"example.com/db": "True"}, ['its label example.com/db has the value "True"']),
        ({"exmaple.com/db": "true"}, ["it has the label exmaple.com/db; did you mean example.com/db?"]),
        ({"example.com/dbs": "true"}, ["it has the label example.com/dbs; did you mean example.com/db?"]),
        ({"db": "true"}, ["it has the label db; did you mean example.com/db?"]),
        ({"example.com/db2": "true"}, []),  # another scope's label
        ({"example.com/dc": "a", "example.com/team": "a", "istio.io/db": "true"}, []),
        ({"example.com/db": "true", "frozen": ""}, []),
    ],
)
def test_a_nearly_right_label_is_pointed_out(labels, remarks):
    assert near_misses(SELECTOR, labels, {"example.com/db", "example.com/db2"}) == remarks
