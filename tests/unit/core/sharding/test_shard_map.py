"""The layout of the shards' ConfigMap: its size, and what processes of two releases make of each other's writes."""

import random
import string
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nsgate.core.base.errors import Problem
from nsgate.core.kube.lease_times import DURATION
from nsgate.core.sharding.assignment import assign
from nsgate.core.sharding.handover import Gate
from nsgate.core.sharding.records import GateRecord, Liveness, split_entry
from nsgate.core.sharding.shard_map import MAX_BYTES, SHARED_KEY, ShardMap

REPLICAS = [f"kuberay-operator-7d9c5b6f4-{number:05}/{uuid.UUID(int=7**45 + number)}" for number in range(13)]
LIVENESS = {replica: Liveness(True, True, True, {f"/leases/{replica}": replica[-36:]}) for replica in REPLICAS}


def patched(entries, patch):
    """Applies a merge patch, in which None removes a key."""
    return {key: entry for key, entry in {**entries, **patch}.items() if entry}


class SharedLayout:
    """How this release reads and writes the ConfigMap."""

    def read(self, entries):
        found = ShardMap(entries)
        return found.records, found.beats

    def write(self, entries, changes, now):
        return patched(entries, ShardMap(entries).patch_for(changes, now))


class WholeLayout:
    """How an earlier release reads and writes the ConfigMap: each gate's whole record is under that gate's key."""

    def read(self, entries):
        return {key: GateRecord.decode(split_entry(entry)[1]) for key, entry in entries.items()}, entries

    def write(self, entries, changes, now):
        return patched(entries, {gate: record and f"{now} {record.encode()}" for gate, record in changes.items()})


def name_with_uuid(dice):
    return f"tenant-{uuid.UUID(int=dice.getrandbits(128), version=4)}"


def random_name(dice):
    return "".join(dice.choices(string.ascii_lowercase + string.digits, k=63))


def claims_on(count, new_name, replicas):
    dice = random.Random(1)
    return assign({new_name(dice): {} for _ in range(count)}, {replica: {} for replica in replicas})


@pytest.mark.parametrize(("new_name", "most_kib"), [(name_with_uuid, 450), (random_name, 750)])
def test_10000_namespaces_fit_while_eight_proxies_move_all_of_them(new_name, most_kib):
    claims = claims_on(10_000, new_name, REPLICAS[:12])
    waiting = dict.fromkeys(claims, REPLICAS[12])
    records = {f"{number:012x}": GateRecord(LIVENESS, claims, waiting) for number in range(8)}
    entries = SharedLayout().write({}, records, 1.0)
    assert sum(map(len, entries.values())) < most_kib << 10
    assert ShardMap(entries).records == records


def test_during_an_upgrade_all_new_gates_together_take_the_room_of_one_old_gate():
    record = GateRecord(LIVENESS, claims_on(10_000, name_with_uuid, REPLICAS[:12]))
    entries = WholeLayout().write({}, {"old1": record, "old2": record}, 1.0)
    entries = SharedLayout().write(entries, {"new1": record, "new2": record}, 2.0)
    three_whole = WholeLayout().write({}, dict.fromkeys("abc", record), 1.0)
    assert sum(map(len, entries.values())) < min(1.05 * sum(map(len, three_whole.values())), MAX_BYTES)


def test_claims_that_cannot_fit_are_refused_with_the_way_out():
    record = GateRecord(LIVENESS, claims_on(20_000, random_name, REPLICAS[:1]))
    with pytest.raises(Problem, match=r"20,000 namespaces need 1,\d+ KiB, .* holds 1,024 KiB; opt namespaces out"):
        ShardMap({}).patch_for({"gate": record}, 1.0)


claims = st.dictionaries(st.sampled_from(["", "a", "b", "c"]), st.sampled_from(["r1", "r2"]))
records = st.builds(GateRecord, claims=claims, waiting=claims, stopped=st.booleans())


@given(st.lists(st.tuples(st.sampled_from(["new1", "new2", "old"]), st.none() | records)))
def test_each_gates_record_reads_back_as_it_was_last_written(writes):
    state = ShardMap({})
    expected = {}
    for now, (gate, record) in enumerate(writes):
        layout = WholeLayout() if gate == "old" else SharedLayout()
        state = ShardMap(layout.write(state.entries, {gate: record}, now), state)
        expected = patched(expected, {gate: record})
        assert state.records == expected
        assert (SHARED_KEY in state.entries) == bool(expected.keys() - {"old"})


def test_a_gate_whose_key_another_has_removed_has_no_claims_also_when_it_comes_back():
    entries = SharedLayout().write({}, {"a": GateRecord(claims={"x": "r1"}), "b": GateRecord()}, 1.0)
    entries = WholeLayout().write(entries, {"a": None}, 2.0)
    assert ShardMap(entries).records == {"b": GateRecord()}
    entries = SharedLayout().write(entries, {"b": GateRecord()}, 3.0)
    assert WholeLayout().read(entries)[0][SHARED_KEY].claims == {}


def test_a_corrupt_shared_key_holds_no_claims():
    entries = SharedLayout().write({}, {"a": GateRecord(claims={"x": "r1"})}, 1.0)
    assert ShardMap({**entries, SHARED_KEY: "1.0 nonsense"}).records == {"a": GateRecord()}


def step(gate, layout, entries, wanted, now):
    """One round of `ShardCoordinator._step`, whose swap succeeds."""
    stored, beats = layout.read(entries)
    claimed = {name: record.claims for name, record in stored.items()}
    gate.close(claimed, wanted, ())
    ours = gate.propose(claimed, wanted)
    silent = gate.silent(beats, (), now)
    entries = layout.write(entries, {**dict.fromkeys(silent), gate.name: GateRecord(claims=ours)}, now)
    gate.confirm(now)
    return entries


@pytest.mark.parametrize("seed", range(10))
def test_gates_of_both_releases_that_come_go_and_disagree_never_admit_two_replicas(seed):
    dice = random.Random(seed)
    namespaces = {f"n{number}": {} for number in range(6)}
    entries = {}
    gates = {}  # each gate, with the layout of its release
    paused_until = {}
    ever_admitted = set()  # pairs of a namespace and a replica
    for now in range(600):
        if len(gates) < 3:
            gates[Gate(f"{now:012x}")] = dice.choice([SharedLayout(), WholeLayout()])
        for gate, layout in list(gates.items()):
            if dice.random() < 0.02:
                paused_until[gate] = now + dice.choice([5, 12, 2 * DURATION])
            if now >= paused_until.get(gate, 0):
                wanted = assign(namespaces, {replica: {} for replica in dice.sample(REPLICAS[:3], 2)})
                entries = step(gate, layout, entries, wanted, now)
            admitted = {claim for other in gates for claim in other.held.items() if other.admits(*claim, now)}
            assert len(dict(admitted)) == len(admitted)  # no namespace appears twice
            ever_admitted |= admitted
        if dice.random() < 0.03:
            del gates[dice.choice(list(gates))]
    assert len(ever_admitted) >= 2 * len(namespaces)


@pytest.mark.parametrize(("first", "second"), [(SharedLayout(), WholeLayout()), (WholeLayout(), SharedLayout())])
def test_a_gate_takes_over_from_one_of_the_other_release_only_once_that_is_silent(first, second):
    holder, newcomer = Gate("0a"), Gate("0b")
    entries = {}
    for now in range(40):
        entries = step(holder, first, entries, {"x": "r1"}, now)
        entries = step(newcomer, second, entries, {"x": "r2"}, now)
    assert (holder.held, newcomer.held) == ({"x": "r1"}, {})

    # The holder falls silent.
    for now in range(40, 42 + int(DURATION)):
        entries = step(newcomer, second, entries, {"x": "r2"}, now)
    assert newcomer.held == {"x": "r2"}
