"""Whether `nsgate status` finds that remote clusters have no controller. The snapshot holds only a config."""

import json
from types import SimpleNamespace

import pytest

from nsgate.admin.status.processes import check_clusters_are_served
from support import config, scope_config


@pytest.mark.parametrize(("keys", "findings"), [({}, 1), ({"controller": True}, 0)])
async def test_clusters_that_no_controller_serves_are_a_problem(keys, findings):
    document = json.loads(scope_config(watch="namespaced", viewers=["ops/operator"], **keys))
    given = config(json.dumps({**document, "clusters": {"enabled": True}}))
    snapshot = SimpleNamespace(written=SimpleNamespace(config=given))
    assert len([finding async for finding in check_clusters_are_served(snapshot)]) == findings
