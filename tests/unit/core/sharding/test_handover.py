"""The handover in a seeded simulation: three gates that disagree, with delays, pauses, crashes and lost replies.

Each gate follows the steps of `ShardCoordinator._step`. Replicas write wherever a gate lets them, whatever they
were shown. Every process of the simulation is a generator, which yields the seconds that it sleeps.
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
    """The clock, the shards' ConfigMap and the writes in flight."""

    def __init__(self, seed, gate=Gate):
        self.dice = random.Random(seed)
        self.new_gate = gate
        self.now = 0.0
        self.calm = False  # once true, there are no more faults
        self.timers = []  # a heap of (time, tie-breaker, process, the proxy that owns the process)
        self.numbers = itertools.count()
        self.version = 0  # the ConfigMap's resourceVersion
        self.stored = {}  # by gate, the version of its last write and its claims
        self.alive = REPLICAS[:1]
        self.in_flight = {name: Counter() for name in SPACES}  # by namespace, each replica's unfinished writes
        self.writers = {name: [] for name in SPACES}  # by namespace, the replica of every write so far
        self.removals = 0  # how often a silent gate's claims were removed
        self.proxies = [Proxy(self) for _ in range(3)]
        self.start(self.cause_faults())

    def start(self, process, owner=None, delay=0):
        heapq.heappush(self.timers, (self.now + delay, next(self.numbers), process, owner))

    def run(self, until):
        while self.timers[0][0] < until:
            self.now, _, process, owner = heapq.heappop(self.timers)
            if owner and owner.paused_until > self.now:
                self.start(process, owner, owner.paused_until - self.now)
            elif not (owner and owner.dead):
                delay = next(process, None)
                if delay is not None:
                    self.start(process, owner, delay)

    def delay(self):
        """Returns the seconds that one message takes."""
        is_quick = self.calm or self.dice.random() < 0.95
        return self.dice.uniform(0, 0.02 if is_quick else 6)

    def cause_faults(self):
        """Keeps changing the live replicas, pausing a proxy, or replacing a proxy."""
        while not self.calm:
            roll = self.dice.random()
            index = self.dice.randrange(3)
            if roll < 0.6:
                self.alive = self.dice.sample(REPLICAS, self.dice.randint(1, 3))
            elif roll < 0.85:
                self.proxies[index].paused_until = self.now + self.dice.choice([1, 8, 12, 17, 30])
            else:
                self.proxies[index].dead = True
                self.proxies[index] = Proxy(self)
            yield self.dice.uniform(0, 12)

    def swap(self, base, name, claims, silent, outcome):
        """Stores a gate's claims by compare-and-swap, even if that gate is paused or dead. Fills in `outcome`."""
        yield self.delay()
        won = base == self.version
        if won:
            self.version += 1
            self.stored = {key: entry for key, entry in self.stored.items() if key not in silent}
            self.stored[name] = self.version, claims
            self.removals += len(silent)
        outcome += [won, self.version, self.stored]

    def write(self, namespace, replica, landed):
        """One write of a replica, which takes at most the time between a gate's deadline and the gate's removal."""
        if any(count for other, count in self.in_flight[namespace].items() if other != replica):
            raise TwoWriters(f"{namespace} at {self.now:.2f}")
        self.in_flight[namespace][replica] += 1
        self.writers[namespace].append(replica)
        yield self.dice.uniform(0, 0.1 if self.dice.random() < 0.8 else DURATION - DEADLINE)
        self.in_flight[namespace][replica] -= 1
        landed()


class Proxy:
    def __init__(self, world):
        self.world = world
        self.gate = world.new_gate(f"g{next(world.numbers)}")
        self.busy = Counter()  # by namespace, the writes in flight
        self.paused_until = 0
        self.dead = False
        self.believed = []  # the replicas that this proxy takes to be alive
        for process in (self.store_claims(), self.guess_replicas(), self.admit_writes()):
            world.start(process, self)

    def guess_replicas(self):
        while True:
            wrong = not self.world.calm and self.world.dice.random() < 0.15
            self.believed = self.world.dice.sample(REPLICAS, 2) if wrong else self.world.alive
            yield self.world.dice.uniform(0, 5)

    def store_claims(self):
        world, gate = self.world, self.gate
        version, stored = 0, {}  # the ConfigMap as this proxy last saw it
        while True:
            if world.dice.random() < 0.7:  # otherwise the proxy's watch is behind
                version, stored = world.version, world.stored
            began = world.now
            outcome = []
            wanted = assign(SPACES, {name: {} for name in self.believed})
            claims = {name: entry[1] for name, entry in stored.items()}
            busy = {namespace for namespace, count in self.busy.items() if count > 0}
            gate.close(claims, wanted, busy)
            ours = gate.propose(claims, wanted)
            silent = gate.silent({name: entry[0] for name, entry in stored.items()}, (), began)
            world.start(world.swap(version, gate.name, ours, silent, outcome))
            yield 0.02 + world.delay()
            if outcome and (world.calm or world.dice.random() < 0.95):  # otherwise the reply is late or lost
                won, version, stored = outcome
                if won:
                    gate.confirm(began)
            yield world.dice.uniform(0, RETRY)

    def admit_writes(self):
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
    assert handovers > 5 and world.removals > 0

    # Once the faults stop, every gate admits the assigned replica.
    world.calm = True
    world.run(SECONDS + 90)
    wanted = assign(SPACES, {name: {} for name in world.alive})
    assert all(proxy.gate.admits(*claim, world.now) for proxy in world.proxies for claim in wanted.items())


class Greedy(Gate):
    """Ignores the other gates' claims."""

    def propose(self, stored, wanted):
        return super().propose({self.name: stored.get(self.name, {})}, wanted)


class Hasty(Gate):
    """Frees a namespace without waiting for its writes in flight."""

    def close(self, stored, wanted, busy):
        return super().close(stored, wanted, ())


class Timeless(Gate):
    """Admits writes after its deadline."""

    def admits(self, namespace, replica, now):
        return super().admits(namespace, replica, 0)


class Trusting(Gate):
    """Does not notice that another gate has removed its claims."""

    def close(self, stored, wanted, busy):
        return super().close({self.name: self.held}, wanted, busy)


@pytest.mark.parametrize("broken", [Greedy, Hasty, Timeless, Trusting])
def test_the_simulation_finds_two_writers_without_any_one_of_the_rules(broken):
    with pytest.raises(TwoWriters):
        for seed in range(25):
            World(seed, broken).run(SECONDS)
