"""Starting controllers so that their work can be timed: idle, until they are told to list."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass

import peers
from load import MEMBER, TAG
from probes import cpu_when_quiet

from nsgate.core.model import install
from nsgate.deploy.sandbox._child import Child
from support import SYSTEM_NS, eventually, scope_config


@dataclass(frozen=True)
class Counting:
    child: Child
    begin: Callable[[], object]

    @property
    def pid(self):
        return self.child.process.pid

    def wait_for(self, calls):
        self.child.wait_until(lambda: str(calls) in self.child.stdout.read_text().split(), 120)

    def list(self, count):
        """The CPU-seconds and the seconds that it takes to handle `count` stored objects. Start-up is left out."""
        before, started = cpu_when_quiet(self.pid), time.monotonic()
        self.begin()
        self.wait_for(count)
        seconds = time.monotonic() - started
        return cpu_when_quiet(self.pid) - before, seconds


@contextmanager
def nsgate(cluster, program="nsgate_handlers.py", **scope):
    """Its handlers are idle while the scope has a tag that no object carries."""

    def configure(text):
        cluster.api.patch("configmaps", SYSTEM_NS, install.CONFIG_MAP, data={install.CONFIG_KEY: text})

    configure(scope_config(**scope, tag="example.com/idle=true"))
    flags = f"--handlers={peers.PROGRAMS / program}", "--lease=nsgate-controller"
    with cluster.replica("controller", *flags) as alias:
        yield Counting(cluster._children[alias], lambda: configure(scope_config(**scope)))


def kopf(cluster, **env):
    return _signalled(peers.kopf(cluster, "kopf_controller.py", TAG=TAG, **env))


def controller_runtime(cluster, **env):
    return _signalled(peers.controller_runtime(cluster, TAG=TAG, **env))


@contextmanager
def _signalled(running):
    with running as child:
        counting = Counting(child, lambda: os.kill(child.process.pid, signal.SIGUSR1))
        counting.wait_for(0)
        yield counting


def start_keeper(cluster):
    """Returns once it has listed everything: it has then corrected the last object."""
    namespace = cluster.api.new_namespace("zz", **MEMBER)  # last in a list
    cluster.api.create("configmaps", namespace, "probe")
    cluster.start("keeper")
    eventually(lambda: TAG in cluster.api.labels("configmaps", namespace, "probe"))
    cluster.api.delete("configmaps", namespace, "probe")
