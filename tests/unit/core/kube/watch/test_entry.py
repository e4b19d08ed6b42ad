"""The cache's compressed entries: an object comes back as it was stored, except for its managedFields."""

import copy
import sys

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from nsgate.core.kube.kinds import CONFIG_MAPS
from nsgate.core.kube.watch.entry import _BATCH_BYTES, Packer, skim
from support import in_parallel

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
)


@given(st.lists(VALUES, min_size=1, max_size=3))
def test_a_cached_object_comes_back_whole_but_for_managed_fields(specs):
    # A spec that fills a batch: the objects up to it get compressed, and the later ones do not.
    specs.insert(len(specs) // 2 + 1, "x" * _BATCH_BYTES)
    packer = Packer()
    objects = [{"metadata": {"resourceVersion": "1"}, "spec": spec} for spec in specs]
    stored = [{**obj, "metadata": {**obj["metadata"], "managedFields": []}} for obj in copy.deepcopy(objects)]
    entries = [packer.pack(obj) for obj in stored]
    assert [entry.decode() for entry in entries] == objects


@given(VALUES, st.booleans(), st.permutations(["data", "metadata"]), st.sampled_from([None, [], [{"manager": "m"}]]))
def test_a_skimmed_object_is_the_same_even_with_managed_fields_in_its_data(value, typed, order, managed):
    meta = {"name": "o", "resourceVersion": "1"}
    head = {"apiVersion": "v1", "kind": "ConfigMap"}
    parts = {"data": {"a": value, "managedFields": value}, "metadata": meta}
    given = {**parts, "metadata": meta if managed is None else {**meta, "managedFields": managed}}
    in_order = {key: given[key] for key in order}
    data = msgspec.json.encode({**head, **in_order} if typed else in_order)
    assert Packer().pack(skim(data, CONFIG_MAPS)).decode() == {**head, **parts}


def test_threads_may_read_the_cache_at_once():
    obj = {"metadata": {"resourceVersion": "1"}, "spec": [str(number**9) for number in range(5000)]}
    entry = Packer().pack(obj)
    assert entry._data != entry.json()
    assert all(in_parallel(lambda _: entry.decode() == obj, range(1000)))


def test_an_object_like_the_first_takes_little_room():
    packer = Packer()
    spec = {f"key-{number}": str(number**9) for number in range(100)}
    entries = [packer.pack({"metadata": {"resourceVersion": str(version)}, "spec": spec}) for version in range(100)]
    entry = entries[1]
    assert sys.getsizeof(entry._data) < len(entry.json()) / 10
