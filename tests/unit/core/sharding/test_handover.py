"""The handover in a seeded simulation: three gates that disagree, with delays, pauses, crashes and lost replies.

Each gate follows the steps of `ShardCoordinator._step`. Replicas write wherever a gate lets them, whatever they
were shown.
"""

import heapq
import itertools
import random
from collections import Counter

import pytest

from nsgate.core.kube.lease_times import DEADLINE, DURATION, RETRY
from nsgate.core.sharding.assignment import assign
from nsgate.core.sharding.handover import Gate

SPACES = {f"n{number}": {} for number in range(4)}
REPLICAS = ["r1", "r2", "r3"]
SECONDS = 300


class TwoWriters(AssertionError):
    pass


class World:
    def __init__(self, seed, gate=Gate):
        self.dice, self.new_gate = random.Random(seed), gate
        self.now, self.calm, self.timers, self.numbers = 0.0, False, [], itertools.count()
        self.version, self.stored = 0, {}  # gate: (version of its last write, claims)
        self.alive, self.flying = REPLICAS[:1], {name: Counter() for name in SPACES}
        self.writers, self.seen = {name: [] for name in SPACES}, Counter()
        self.proxies = [Proxy(self) for _ in range(3)]
        self.start(self.trouble())

    def start(self, process, owner=None, delay=0):
        heapq.heappush(self.timers, (self.now + delay, next(self.numbers), process, owner))

    def run(self, until):
        while self.timers[0][0] < until:
            self.now, _, process, owner = heapq.heappop(self.timers)
            if owner and owner.paused > self.now:
                self.start(process, owner, owner.paused - self.now)
            elif not (owner and owner.dead) and (delay := next(process, None)) is not None:
                self.start(process, owner, delay)

    def delay(self):
        return self.dice.uniform(0, 0.02 if self.calm or self.dice.random() < 0.95 else 6)

    def trouble(self):
        while not self.calm:
            what, index = self.dice.random(), self.dice.randrange(3)
            if what < 0.6:
                self.alive = self.dice.sample(REPLICAS, self.dice.randint(1, 3))
            elif what < 0.85:
                self.proxies[index].paused = self.now + self.dice.choice([1, 8, 12, 17, 30])
            else:
                self.proxies[index].dead, self.proxies[index] = True, Proxy(self)
            yield self.dice.uniform(0, 12)

    def swap(self, base, name, claims, silent, outcome):
        """In the network and the API server, which go on while the gate is paused or dead."""
        yield self.delay()
        if won := base == self.version:
            self.version += 1
            self.stored = {key: entry for key, entry in self.stored.items() if key not in silent}
            self.stored[name] = self.version, claims
            self.seen["removals"] += len(silent)
        outcome += [won, self.version, self.stored]

    def write(self, namespace, replica, landed):
        """It takes at most the time between a gate's deadline and its removal."""
        if any(count for other, count in self.flying[namespace].items() if other != replica):
            raise TwoWriters(f"{namespace} at {self.now:.2f}")
        self.flying[namespace][replica] += 1
        self.writers[namespace].append(replica)
        yield self.dice.uniform(0, 0.1 if self.dice.random() < 0.8 else DURATION - DEADLINE)
        self.flying[namespace][replica] -= 1
        landed()


class Proxy:
    def __init__(self, world):
        self.world, self.gate, self.busy = world, world.new_gate(f"g{next(world.numbers)}"), Counter()
        self.paused, self.dead, self.believed = 0, False, []
        for process in (self.keep(), self.believe(), self.serve()):
            world.start(process, self)

    def believe(self):
        while True:
            wrong = not self.world.calm and self.world.dice.random() < 0.15
            self.believed = self.world.dice.sample(REPLICAS, 2) if wrong else self.world.alive
            yield self.world.dice.uniform(0, 5)

    def keep(self):
        world, gate, version, stored = self.world, self.gate, 0, {}
        while True:
            if world.dice.random() < 0.7:  # or its watch is behind
                version, stored = world.version, world.stored
            began, outcome = world.now, []
            wanted = assign(SPACES, {name: {} for name in self.believed})
            claims = {name: entry[1] for name, entry in stored.items()}
            gate.close(claims, wanted, +self.busy)
            ours = gate.propose(claims, wanted)
            silent = gate.silent({name: entry[0] for name, entry in stored.items()}, (), began)
            world.start(world.swap(version, gate.name, ours, silent, outcome))
            yield 0.02 + world.delay()
            if outcome and (world.calm or world.dice.random() < 0.95):  # or the reply is late, or lost
                won, version, stored = outcome
                if won:
                    gate.confirm(began)
            yield world.dice.uniform(0, RETRY)

    def serve(self):
        world = self.world
        while True:
            for namespace, replica in itertools.product(SPACES, REPLICAS):
                if self.gate.admits(namespace, replica, world.now):
                    self.busy[namespace] += 1
                    write = world.write(namespace, replica, lambda name=namespace: self.busy.subtract([name]))
                    world.start(write, delay=next(write))
            yield world.dice.uniform(0, 1)


@pytest.mark.parametrize("seed", range(25))
def test_no_namespace_has_two_writers_and_each_gets_one_once_the_gates_agree(seed):
    world = World(seed)
    world.run(SECONDS)
    handovers = sum(len(list(itertools.groupby(writers))) - 1 for writers in world.writers.values())
    assert handovers > 5 and world.seen["removals"] > 0
    world.calm = True
    world.run(SECONDS + 90)
    wanted = assign(SPACES, {name: {} for name in world.alive})
    assert all(proxy.gate.admits(*claim, world.now) for proxy in world.proxies for claim in wanted.items())


class Greedy(Gate):
    def propose(self, stored, wanted):
        return super().propose({self.name: stored.get(self.name, {})}, wanted)


class Hasty(Gate):
    def close(self, stored, wanted, busy):
        return super().close(stored, wanted, ())


class Timeless(Gate):
    def admits(self, namespace, replica, now):
        return super().admits(namespace, replica, 0)


class Trusting(Gate):
    def close(self, stored, wanted, busy):
        return super().close({self.name: self.held}, wanted, busy)


@pytest.mark.parametrize("broken", [Greedy, Hasty, Timeless, Trusting])
def test_the_simulation_finds_two_writers_without_any_one_of_the_rules(broken):
    with pytest.raises(TwoWriters):
        for seed in range(25):
            World(seed, broken).run(SECONDS)
