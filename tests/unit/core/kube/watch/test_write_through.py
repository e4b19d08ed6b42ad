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
    store, log, at, listing, ours = WriteThroughStore(Packer(), lambda *_: None, {}), [], 0, None, 0

    def current():
        return log[-1][1] if log and log[-1][0] else None

    def deliver():
        nonlocal at
        (store.changed if log[at][0] else store.removed)({"metadata": dict(log[at][1]["metadata"])})
        at += 1

    for step in [*steps, "synced"]:
        before, version = current(), str(len(log) + 1)
        meta = {"namespace": "n", "name": "o", "uid": before["metadata"]["uid"] if before else version}
        if step.endswith("write") or (step.endswith("delete") and before):
            log.append((step.endswith("write"), {"metadata": {**meta, "resourceVersion": version}}))
            if step == "write":
                store.written(log[-1][1])
            elif step == "delete":
                store.deleted(before)
            ours = len(log) if step in ("write", "delete") else ours
        elif step == "deliver" and at < len(log) and listing is None:
            deliver()
        elif step == "begin":
            store.begin()
            listing = len(log)
            if before:
                store.listed(before)
        elif step == "synced" and listing is not None:
            store.synced()
            at, listing = listing, None
        entry = store.get("n", "o")
        assert int(entry.version) >= ours if entry else not ours or not all(present for present, _ in log[ours - 1 :])
    while at < len(log):
        deliver()
    entry = store.get("n", "o")
    assert (entry and entry.version) == (current() and current()["metadata"]["resourceVersion"])
