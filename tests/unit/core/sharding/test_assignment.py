"""How namespaces are assigned to a sharded operator's replicas, which replicas count as live, and the config for it.

`spaces` and `pods` give the labels of each namespace and of each replica. CANARY sends the namespaces with ring=first
to the replicas with track=new.
"""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nsgate.core.base.errors import Problem
from nsgate.core.kube.selector import SUBDOMAIN
from nsgate.core.model import install
from nsgate.core.model.canaries import Canary
from nsgate.core.model.configfile import dump_config
from nsgate.core.sharding.assignment import CLUSTER_SCOPED, assign
from nsgate.core.sharding.records import GateRecord, Liveness, live_replicas
from support import config, scope_config

NEW = {"track": "new"}
CANARY = Canary(namespaces="ring=first", pods="track=new")
names = st.text("abcdefgh", min_size=1, max_size=4)
namespaces = st.dictionaries(names, st.sampled_from([{}, {"ring": "first"}]), max_size=40)
replicas = st.dictionaries(names, st.sampled_from([{}, NEW]), min_size=1, max_size=6)


@given(namespaces, replicas, st.booleans())
def test_each_namespace_has_one_live_replica_whatever_their_order(spaces, pods, has_canary):
    canaries = [CANARY] if has_canary else []
    assigned = assign(spaces, pods, canaries)
    assert assigned.keys() == spaces.keys() and {*assigned.values()} <= pods.keys()
    assert assigned == assign(dict(reversed(spaces.items())), dict(reversed(pods.items())), canaries)
    assert assign(spaces, {}) == {}


@given(namespaces, replicas, st.sampled_from([{}, NEW]), st.booleans())
def test_a_replica_that_joins_or_goes_moves_only_its_own_share(spaces, pods, labels, has_canary):
    canaries = [CANARY] if has_canary else []
    pods = {**pods, "stable": {}}
    without = assign(spaces, pods, canaries)
    with_it = assign(spaces, {**pods, "joiner": labels}, canaries)
    assert all(with_it[name] in (without[name], "joiner") for name in spaces)


@given(namespaces, replicas)
def test_other_namespaces_coming_and_going_move_none(spaces, pods):
    assert assign(spaces, pods).items() <= assign({**spaces, "another": {}}, pods).items()


@given(namespaces, replicas)
def test_canaries_get_their_namespaces_and_no_others_unless_one_side_has_no_replica(spaces, pods):
    assigned = assign({**spaces, CLUSTER_SCOPED: {"ring": "first"}}, pods, [CANARY])
    has_both_tracks = NEW in pods.values() and {} in pods.values()
    if has_both_tracks:
        assert all(bool(pods[assigned[name]]) == bool(labels) for name, labels in spaces.items())
        assert not pods[assigned[CLUSTER_SCOPED]]
    else:
        assert assigned == assign({**spaces, CLUSTER_SCOPED: {}}, pods)


@pytest.mark.parametrize("seed", range(20))
def test_three_replicas_get_at_most_45_percent_of_300_namespaces_each(seed):
    assigned = assign({f"team-{n}": {} for n in range(300)}, {f"operator-{seed}-{n}/uid": {} for n in range(3)})
    assert max(Counter(assigned.values()).values()) <= 135


def test_releases_agree_on_the_assignment():
    assigned = assign({f"team-{n}": {} for n in range(8)}, {"a/1": {}, "b/2": {}, "c/3": {}})
    assert "".join(replica[0] for replica in assigned.values()) == "bbcbcbcc"


@pytest.mark.parametrize(
    ("seen", "alive"),
    [
        ([Liveness(present=True)], True),
        ([Liveness(present=True, elects=True)], False),
        ([Liveness(elects=True, leads=True)], False),
        ([Liveness(present=True), Liveness(elects=True, leads=True)], True),
        ([Liveness(present=True), Liveness(elects=True)], False),
    ],
)
def test_a_replica_lives_by_its_watches_and_any_lease_wherever_they_pass(seen, alive):
    records = [GateRecord.decode(GateRecord({"r": report}).encode()) for report in seen]
    assert live_replicas(records) == (["r"] if alive else [])


def test_both_forms_of_a_viewer_are_written_back_as_they_came():
    viewers = ["a/plain", {"serviceAccount": "a/b", "sharded": True, "canaries": [{"namespaces": "x=y", "pods": "z"}]}]
    parsed = config(scope_config(viewers=viewers))
    assert parsed.model_dump(mode="json", by_alias=True, exclude_defaults=True)["scopes"][0]["viewers"] == viewers
    assert config(dump_config(parsed)).scopes[0].viewers == ("a/plain", "a/b")


@pytest.mark.parametrize(
    ("viewers", "message"),
    [
        ([{"serviceAccount": "a/b", "canaries": [{"namespaces": "x", "pods": "y"}]}], "add sharded: true"),
        ([{"serviceAccount": "a/b", "shard": True}], 'did you mean "sharded"'),
        (["a/b", {"serviceAccount": "a/b", "sharded": True}], "listed twice"),
        (["b"], r"viewers\[0\]: .* write namespace/name"),
    ],
)
def test_a_mistaken_viewer_is_explained(viewers, message):
    with pytest.raises(Problem, match=message):
        config(scope_config(viewers=viewers))


def test_the_longest_names_give_distinct_config_maps():
    found = {install.viewer_shards("s" * 63, f"{'n' * 63}/{'a.' * 120}{last}") for last in "xy"}
    assert len(found) == 2 and all(map(SUBDOMAIN.fullmatch, found))
