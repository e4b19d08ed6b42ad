"""What the webhook does to the operator's own objects in a namespace that is no member."""

import pytest

from nsgate.webhook.decide import Facts, mutate, validate
from nsgate.webhook.review import Metadata, Object, Request, Resource
from support import SYSTEM_NS, config, scope_config

CONFIG = config(scope_config(resources=["configmaps", "services"], drain={"objects": ["configmaps"]}))
TAG = {"scope.nsgate.dev/a": "true"}


@pytest.mark.parametrize(
    ("resource", "held", "old", "new", "change"),
    [
        ("configmaps", True, TAG, {}, TAG),
        ("configmaps", False, TAG, {}, TAG),  # the keeper may not have stored the drain yet
        ("configmaps", True, None, TAG, {}),
        ("configmaps", False, None, TAG, dict.fromkeys(TAG)),
        ("services", True, TAG, {}, TAG),  # a Service holds no drain, but must not look deleted either
        ("services", True, None, TAG, {}),
    ],
)
def test_every_object_keeps_its_tag_while_objects_hold_a_drain(resource, held, old, new, change):
    """`old` and `new` are the object's labels, and `old` is None for a create. In `change`, None removes a label."""
    request = Request(
        operation="CREATE" if old is None else "UPDATE",
        resource=Resource("", resource),
        namespace="team",
        object=Object(Metadata(labels=new)),
        old_object=Object(Metadata(labels=old)),
    )
    facts = Facts(CONFIG, SYSTEM_NS, {}, held=["a"] if held else [])
    assert mutate(request, facts).labels == change
    assert bool(validate(request, facts).refusal) == (None in change.values())
