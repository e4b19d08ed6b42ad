"""Which entries the webhook registrations have. tests/integration/test_agreement.py checks their CEL."""

import pytest

from nsgate.deploy.render.registrations import registrations
from support import SYSTEM_NS, config, scope_config


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"viewers": ["x/op"]}, True),
        ({"viewers": ["x/op"], "watch": "namespaced", "optIn": "restricted"}, False),
        ({"drain": {"objects": ["configmaps"]}}, False),
    ],
)
def test_only_a_viewers_creates_of_tagged_kinds_are_sent_to_the_webhook_from_outside_the_scope(keys, expected):
    mutating = registrations(config(scope_config(**keys)), SYSTEM_NS)[0]
    assert ("draining.a.nsgate.dev" in [entry["name"] for entry in mutating["webhooks"]]) == expected
