"""Starts controllers that stay idle until they are told to list, so that their work can be timed without start-up."""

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
class CountingController:
    """A running controller that prints how many handler calls it has made. `begin` makes it list and watch."""

    child: Child
    begin: Callable[[], object]

    @property
    def pid(self):
        return self.child.process.pid

    def wait_for(self, calls):
        self.child.wait_until(lambda: str(calls) in self.child.stdout.read_text().split(), 120)

    def list(self, count):
        """Makes the controller handle the `count` stored objects. Returns the CPU-seconds and the seconds taken."""
        before = cpu_when_quiet(self.pid)
        started = time.monotonic()
        self.begin()
        self.wait_for(count)
        seconds = time.monotonic() - started
        return cpu_when_quiet(self.pid) - before, seconds


@contextmanager
def nsgate(cluster, program="nsgate_handlers.py", **scope):
    """Runs nsgate's controller. Until `begin` is called, the scope has a tag that no object carries."""

    def configure(text):
        cluster.api.patch("configmaps", SYSTEM_NS, install.CONFIG_MAP, data={install.CONFIG_KEY: text})

    configure(scope_config(**scope, tag="example.com/idle=true"))
    flags = f"--handlers={peers.PROGRAMS / program}", "--lease=nsgate-controller"
    with cluster.replica("controller", *flags) as alias:
        yield CountingController(cluster._children[alias], lambda: configure(scope_config(**scope)))


def kopf(cluster):
    return _begun_by_signal(peers.kopf(cluster, "kopf_controller.py", TAG=TAG))


def controller_runtime(cluster, **env):
    """Runs under the same ServiceAccount as nsgate's controller, as the API server does less for an admin."""
    kubeconfig = cluster.kubeconfig_for(f"{SYSTEM_NS}/nsgate-controller")
    return _begun_by_signal(peers.controller_runtime(cluster, TAG=TAG, KUBECONFIG=kubeconfig, **env))


@contextmanager
def _begun_by_signal(running):
    with running as child:
        counting = CountingController(child, lambda: os.kill(child.process.pid, signal.SIGUSR1))
        counting.wait_for(0)  # it prints 0 once it can take the signal
        yield counting


def start_keeper(cluster):
    """Starts the keeper, and waits until it has listed everything, which shows when it tags the list's last object."""
    namespace = cluster.api.new_namespace("zz", **MEMBER)  # lists are sorted by namespace
    cluster.api.create("configmaps", namespace, "probe")
    cluster.start("keeper")
    eventually(lambda: TAG in cluster.api.labels("configmaps", namespace, "probe"))
    cluster.api.delete("configmaps", namespace, "probe")
