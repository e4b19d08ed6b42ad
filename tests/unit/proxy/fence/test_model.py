"""Two fences against a model of one operator Pod, whose informers end, back off and move between the proxies.

The proxies read each other's reports late, are killed, and hang. The Pod's token expires. Through all that, no write
may pass in a namespace that some of the Pod's informers have been sent and others have not.
"""

import itertools
import random

import pytest

from nsgate.proxy.fence.state import FenceState
from nsgate.proxy.fence.timings import Timings

STEP = 0.25  # seconds
SILENCE = 7  # the seconds without a report after which a proxy is taken for dead
KINDS = ("pods", "services", "secrets")


class Informer:
    def __init__(self, kind):
        self.key = f"{kind} 0"
        self.has = set()  # the namespaces that are in its cache
        self.proxy = self.watch = None
        self.retry_at = 0
        self.backoff = 1


class Proxy:
    def __init__(self, world):
        self.name = f"proxy-{next(world.numbers)}"
        self.is_hung = False
        self.fence = FenceState(lambda: world.now, lambda: world.served, lambda _: None, Timings(), names_pod=True)
        self.read = {}  # for each other proxy, the time of the last report that this proxy has read


class World:
    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.now = 0.0
        self.numbers = itertools.count()
        self.served = set()
        self.token_works_at = 0
        self.proxies = [Proxy(self), Proxy(self)]
        self.reports = {}  # the ConfigMap, with the time of each report
        self.informers = [Informer(kind) for kind in KINDS]

    @property
    def running(self):
        return [proxy for proxy in self.proxies if not proxy.is_hung]

    def step(self):
        self.now += STEP
        if not self.now % 600:  # the longest that a hung proxy keeps its connections
            self.drop_hung_connections()
        for informer in self.informers:
            self._run(informer)
        self._exchange_reports()
        for proxy in self.running:
            if self.now >= self.token_works_at and self.dice.random() < 0.2:
                proxy.fence.requested()  # such as a Lease's renewal
            proxy.fence.tick()

    def _run(self, informer):
        if informer.watch and informer.proxy in self.running:
            for namespace in sorted(self.served - informer.has):
                if self.dice.random() < 0.3:
                    informer.has.add(namespace)
                    informer.proxy.fence.synced(informer.watch, namespace, sent_objects=True)
        elif not informer.watch and self.now >= informer.retry_at:
            if self.now < self.token_works_at:
                informer.retry_at = self.now + informer.backoff * self.dice.uniform(1, 2)
                informer.backoff = min(informer.backoff * 2, 30)
                return
            informer.proxy = self.dice.choice(self.running)
            informer.backoff = 1
            informer.proxy.fence.requested()
            informer.watch = informer.proxy.fence.opened(informer.key, 0, informer.has)

    def _exchange_reports(self):
        """Has each proxy read the others' reports from the step before, give up the silent ones, and write its own."""
        for proxy in self.running:
            for name, (at, report) in self.reports.items():
                if name != proxy.name and proxy.read.get(name) != at:
                    proxy.read[name] = at
                    proxy.fence.peer_reported(name, report)
                    if self.now >= self.token_works_at:
                        proxy.fence.heard(by_peer=True)
        silent = [name for name, (at, _) in self.reports.items() if self.now > at + SILENCE]
        for name in silent:
            del self.reports[name]
            for proxy in self.running:
                proxy.fence.peer_gone(name, fell_silent=True)
        for proxy in self.running:
            self.reports[proxy.name] = self.now, proxy.fence.report()

    def end(self, informer, *, failed):
        if informer.watch and informer.proxy in self.running:
            informer.proxy.fence.closed(informer.watch, failed=failed)
        informer.watch = None
        informer.retry_at = self.now + (self.dice.uniform(1, 60) if failed else 0)

    def disturb(self):
        """Makes one random thing happen. A killed proxy is a hung one whose connections are dropped at once."""
        what = self.dice.choice(["join", "join", "leave", "end", "fail", "token", "kill", "hang", "drop"])
        informer = self.dice.choice(self.informers)
        if what == "join" or (what == "leave" and self.served):
            namespace = f"ns-{next(self.numbers)}" if what == "join" else self.dice.choice(sorted(self.served))
            self.served ^= {namespace}
            for other in self.informers:
                other.has.discard(namespace)
            for proxy in self.running:
                proxy.fence.moved(namespace)
        elif what in ("end", "fail") and informer.watch and informer.proxy in self.running:
            self.end(informer, failed=what == "fail")
        elif what == "token":
            self.token_works_at = self.now + self.dice.uniform(1, 200)
            for other in self.informers:
                if other.watch and other.proxy in self.running:
                    other.proxy.fence.token_refused()
                    self.end(other, failed=True)
        elif what in ("kill", "hang"):
            self.dice.choice(self.running).is_hung = True
            self.proxies.append(Proxy(self))
        if what in ("kill", "drop"):
            self.drop_hung_connections()

    def drop_hung_connections(self):
        for informer in self.informers:
            if informer.watch and informer.proxy.is_hung:
                self.end(informer, failed=True)

    def wrongly_open(self):
        """The namespaces in which a write passes though the Pod has only some of their kinds."""
        kinds = {namespace: sum(namespace in informer.has for informer in self.informers) for namespace in self.served}
        partial = [namespace for namespace, count in kinds.items() if 0 < count < len(KINDS)]
        ready = [proxy for proxy in self.running if proxy.read]
        return [namespace for namespace in partial for proxy in ready if not proxy.fence.refusal(namespace)]


def play(seed):
    """Returns the world, and the namespaces that were ever wrongly open."""
    world = World(seed)
    wrong = set()
    for _ in range(8):
        world.step()
    for _ in range(25):
        world.disturb()
        for _ in range(world.dice.choice([2, 2, 8, 40, 200])):
            world.step()
            wrong.update(world.wrongly_open())
    return world, wrong


@pytest.mark.parametrize("seed", range(40))
def test_no_write_passes_on_a_partial_picture_and_in_the_end_all_pass(seed):
    world, wrong = play(seed)
    assert not wrong

    # Once the faults stop, every fence lifts.
    world.token_works_at = 0
    world.drop_hung_connections()
    for _ in range(int(90 / STEP)):
        world.step()
    assert not any(proxy.fence.refusal(namespace) for proxy in world.running for namespace in world.served)


@pytest.mark.parametrize(
    ("rule", "broken"),
    [
        ("patience.Patience.is_over", lambda self, watch, others, now: now > watch.absent_since + 70),
        ("patience.Patience.seconds_for", lambda self, watch, others: 10),
        ("state.FenceState.peer_gone", lambda self, name, fell_silent: self._peers.pop(name, None)),
    ],
    ids=["time out of touch does not count", "a failed watch backs off", "a silent proxy's watches are taken over"],
)
def test_the_model_finds_a_wrong_write_when_a_rule_is_taken_out(monkeypatch, rule, broken):
    monkeypatch.setattr(f"nsgate.proxy.fence.{rule}", broken)
    assert any(play(seed)[1] for seed in range(40))
