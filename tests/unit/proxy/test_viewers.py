import pytest

from nsgate.proxy import viewers


@pytest.mark.parametrize(("period", "lifted"), [(0.3, 0.6), (0.2, 1.6), (0.04, 1.52)])
def test_the_fence_stays_longer_while_writes_may_be_waiting_in_a_rate_limiter(monkeypatch, period, lifted):
    now = 0
    monkeypatch.setattr(viewers, "time", type("Clock", (), {"monotonic": lambda: now}))
    viewer = viewers.Viewer("s system:serviceaccount:own:operator ", lambda *_: {"a"}, lambda: None)
    viewer.show(viewer.open("pods"), "a")
    for number in range(100):
        now = number * period
        viewer.note_request()
        if not viewer.objection("a"):
            break
    assert now == pytest.approx(lifted)
