"""A `WriteThroughStore` against a model of one object, which this process and others write and delete.

Hypothesis chooses the steps. "deliver" passes the watch's next event to the store, and "begin" and "synced" are the
start and the end of a list.
"""

from hypothesis import given, settings
from hypothesis import strategies as st

from nsgate.core.kube.watch.entry import Packer
from nsgate.core.kube.watch.write_through import WriteThroughStore


@settings(max_examples=1000)
@given(
    st.lists(
        st.sampled_from(["write", "delete", "others write", "others delete", "deliver", "begin", "synced"]), max_size=30
    )
)
def test_the_cache_is_never_behind_our_last_write_and_ends_true(steps):
    store = WriteThroughStore(Packer(), lambda *_: None, {})
    log = []  # the server's history: for each version, whether the object exists, and the object
    delivered = 0  # how much of the log the store has been given
    list_version = None  # the version of the list that is being read, if there is one
    our_version = 0  # the version of our last write or deletion

    def current():
        exists, obj = log[-1] if log else (False, None)
        return obj if exists else None

    def deliver():
        nonlocal delivered
        exists, obj = log[delivered]
        notify = store.changed if exists else store.removed
        notify({"metadata": dict(obj["metadata"])})
        delivered += 1

    for step in [*steps, "synced"]:
        before = current()
        version = str(len(log) + 1)
        meta = {"namespace": "n", "name": "o", "uid": before["metadata"]["uid"] if before else version}
        if step.endswith("write") or (step.endswith("delete") and before):
            obj = {"metadata": {**meta, "resourceVersion": version}}
            log.append((step.endswith("write"), obj))
            if step == "write":
                store.written(obj)
                our_version = len(log)
            elif step == "delete":
                store.deleted(before)
                our_version = len(log)
        elif step == "deliver" and delivered < len(log) and list_version is None:
            deliver()
        elif step == "begin":
            store.begin()
            list_version = len(log)
            if before:
                store.listed(before)
        elif step == "synced" and list_version is not None:
            store.synced()
            delivered = list_version
            list_version = None

        # The store has our last write or a later one. It may lack the object only if that has since been deleted.
        entry = store.get("n", "o")
        if entry:
            assert int(entry.version) >= our_version
        elif our_version:
            assert not all(exists for exists, _ in log[our_version - 1 :])

    # Once every event is delivered, the store agrees with the server.
    while delivered < len(log):
        deliver()
    entry = store.get("n", "o")
    assert (entry and entry.version) == (current() and current()["metadata"]["resourceVersion"])
