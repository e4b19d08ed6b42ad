"""The queue, the supervisor, the cache's entries and handler registration."""

import asyncio
import copy
import sys
from contextlib import asynccontextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nsgate.controller import Controller
from nsgate.core.base.logs import CLUSTER
from nsgate.core.base.queue import WorkQueue
from nsgate.core.base.tasks import Supervisor, together
from nsgate.core.kube.entry import _BATCH_BYTES, Packer
from support import clean_env, in_parallel, nsgate


@asynccontextmanager
async def running(thing):
    async with asyncio.timeout(30), asyncio.TaskGroup() as group:
        task = group.create_task(thing.run())
        yield thing
        task.cancel()


async def test_a_key_added_while_it_runs_runs_once_more_afterwards():
    events, proceed = asyncio.Queue(), asyncio.Event()

    async def work(key):
        events.put_nowait(key)
        await proceed.wait()

    async with running(WorkQueue(work, print, workers=4, ceiling=1)) as queue:
        for key in "aaa":
            queue.add(key)
        assert await events.get() == "a"
        for key in "aab":
            queue.add(key)
        assert await events.get() == "b"
        proceed.set()
        assert await events.get() == "a"
        queue.add("last")
        assert await events.get() == "last"


async def test_the_earlier_of_two_delays_wins():
    events = asyncio.Queue()
    async with running(WorkQueue(events.put, print, workers=1, ceiling=1)) as queue:
        for delay in (3600, 0.01, 3600):
            queue.add("a", delay)
        assert await events.get() == "a"
        assert "a" not in queue


async def fail(error=RuntimeError):
    raise error


@pytest.mark.parametrize("failure", [fail, lambda: fail(asyncio.CancelledError), lambda: together(fail())])
async def test_a_failing_key_backs_off_alone(failure, monkeypatch):
    counts, done = [], asyncio.Event()
    monkeypatch.setattr("nsgate.core.base.queue.backoff", lambda failures, _: counts.append(failures) or 0.001)

    async def work(key):
        if key == "good":
            counts.append(key)
        elif len(counts) < 4:
            await failure()
        else:
            done.set()

    async with running(WorkQueue(work, lambda *_: None, workers=1, ceiling=1)) as queue:
        queue.add("bad")
        queue.add("good")
        await done.wait()
    assert counts == [1, "good", 2, 3]


async def test_fewer_workers_take_effect_as_calls_end():
    started, proceed, busy, counts = asyncio.Queue(), asyncio.Event(), set(), []

    async def work(key):
        busy.add(key)
        counts.append(len(busy))
        started.put_nowait(key)
        await proceed.wait()
        await asyncio.sleep(0)
        busy.remove(key)

    async with running(WorkQueue(work, print, workers=3, ceiling=1)) as queue:
        for key in range(6):
            queue.add(key)
        assert [await started.get() for _ in range(3)] == [0, 1, 2]
        queue.resize(1)
        proceed.set()
        assert [await started.get() for _ in range(3)] == [3, 4, 5]
    assert counts == [1, 2, 3, 1, 1, 1]


async def test_work_that_never_waits_leaves_room_for_others_and_keeps_the_queues_context():
    clusters = []

    async def work(_):
        clusters.append(CLUSTER.get())
        CLUSTER.set("an earlier call")
        return 0

    async with running(WorkQueue(work, print, workers=1, ceiling=1)) as queue:
        await asyncio.sleep(0)
        CLUSTER.set("whoever adds the key")
        queue.add("for ever")
        while len(clusters) < 5:
            await asyncio.sleep(0)
    assert set(clusters) == {None}


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
)


@given(st.lists(VALUES, min_size=1, max_size=3))
def test_a_cached_object_comes_back_whole_but_for_managed_fields(specs):
    specs.insert(len(specs) // 2 + 1, "x" * _BATCH_BYTES)  # those up to here get compressed, and the rest not yet
    packer, objects = Packer(), [{"metadata": {"resourceVersion": "1"}, "spec": spec} for spec in specs]
    stored = [{**obj, "metadata": {**obj["metadata"], "managedFields": []}} for obj in copy.deepcopy(objects)]
    assert [entry.decode() for entry in list(map(packer.pack, stored))] == objects


def test_threads_may_read_the_cache_at_once():
    obj = {"metadata": {"resourceVersion": "1"}, "spec": [str(number**9) for number in range(5000)]}
    entry = Packer().pack(obj)
    assert entry._data != entry.json()
    assert all(in_parallel(lambda _: entry.decode() == obj, range(1000)))


def test_an_object_like_the_first_takes_little_room():
    packer, spec = Packer(), {f"key-{number}": str(number**9) for number in range(100)}
    _, entry, *_ = (packer.pack({"metadata": {"resourceVersion": str(each)}, "spec": spec}) for each in range(100))
    assert sys.getsizeof(entry._data) < len(entry.json()) / 10


async def test_a_supervisor_restarts_what_fails_and_never_overlaps_a_key():
    events, failed = asyncio.Queue(), []

    async def work(key):
        events.put_nowait(f"start {key}")
        if not failed:
            failed.append(key)
            await together(fail())
        try:
            await asyncio.Future()
        finally:
            await asyncio.sleep(0.01)
            events.put_nowait(f"stop {key}")

    before = asyncio.all_tasks()
    async with running(Supervisor(work)) as supervisor:
        supervisor.want("a")
        assert [await events.get() for _ in range(2)] == ["start a", "start a"]
        supervisor.want("")
        supervisor.want("a")
        assert [await events.get() for _ in range(2)] == ["stop a", "start a"]
    assert (await events.get(), asyncio.all_tasks()) == ("stop a", before)


async def test_a_supervisor_stops_even_work_that_fails_as_it_is_cancelled():
    started = asyncio.Queue()

    async def work(key):
        started.put_nowait(key)
        try:
            await asyncio.Future()
        finally:
            raise RuntimeError

    async with running(Supervisor(work)) as supervisor:
        supervisor.want("a")
        assert await started.get() == "a"
    assert started.empty()


def test_decorators_return_the_function_and_refuse_what_cannot_work():
    controller = Controller()

    async def handler(obj, ctx):
        pass

    assert controller.reconcile("pods")(handler) is handler
    with pytest.raises(ValueError, match="already has"):
        controller.reconcile("Pods")(handler)
    with pytest.raises(ValueError, match="is a kind"):
        controller.reconcile("Deployment")
    with pytest.raises(TypeError, match="not async"):
        controller.reconcile("services")(lambda obj, ctx: None)
    with pytest.raises(TypeError, match=r"handler\(key, why, ctx\)"):
        controller.gone("pods")(handler)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["keeper", "--kubeconfig", "absent"], "no kubeconfig at absent"),
        (["keeper", "--kubeconfig", "broken"], "is not valid YAML, at line 1"),
        (["keeper", "--kubeconfig", "empty"], "it is empty or malformed"),
        (["keeper", "--workers", "0"], "is not a number from 1"),
        (["webhook", "--address", "nowhere"], "is not HOST:PORT"),
        (["controller", "--handlers", "absent"], 'no module "absent"'),
        (["controller", "--handlers", "mistake"], 'mistake.py:2: "deployments" needs its right group'),
        (["controller", "--watch-namespace", "a;b"], "is not a namespace name or glob"),
        (["sandbox"], "lacks etcd, kube-apiserver, kubectl"),
    ],
)
def test_a_bad_start_gets_a_message_and_no_traceback(tmp_path, args, message):
    (tmp_path / "broken").write_text("token: hunter2: [")
    (tmp_path / "empty").touch()
    (tmp_path / "mistake.py").write_text("from nsgate.controller import Controller\nController().gone('deployments')")
    done = nsgate(*args, cwd=tmp_path, env=clean_env(KUBEBUILDER_ASSETS=str(tmp_path), KUBECONFIG="absent"))
    assert (done.returncode, message in done.stderr) == (1, True), done.stderr
    assert "Traceback" not in done.stderr and "hunter2" not in done.stderr
