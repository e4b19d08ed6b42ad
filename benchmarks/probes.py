"""Reads a process's CPU time and memory, and the machine's hardware, from Linux."""

import ctypes
import os
import re
import time
from pathlib import Path


def api_server_pid(cluster):
    return cluster._plane.children["kube-apiserver"].process.pid


def cpu_seconds(pid):
    """The user and system time of all threads. It is read from the CPU clock, as /proc counts only hundredths."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)


def cpu_when_quiet(pid):
    """Waits up to 10 s for the process to be idle, and returns its CPU-seconds, which then include deferred work."""
    now = cpu_seconds(pid)
    for _ in range(40):
        time.sleep(0.25)
        before, now = now, cpu_seconds(pid)
        if now - before < 0.002:
            break
    return now


def peak_memory(pid):
    """The most resident memory that the process has had, in MiB."""
    return int(_field(f"/proc/{pid}/status", "VmHWM").split()[0]) / 1024


def memory(pid):
    """The process's resident memory now, in MiB."""
    return int(_field(f"/proc/{pid}/status", "VmRSS").split()[0]) / 1024


def hardware():
    memory = int(_field("/proc/meminfo", "MemTotal").split()[0]) / 2**20
    model = _field("/proc/cpuinfo", "model name") or os.uname().machine
    return f"{len(os.sched_getaffinity(0))} cores of {model}, {memory:.0f} GiB"


def _field(file, name):
    found = re.search(rf"^{name}\s*:\s*(.*)", Path(file).read_text(), re.MULTILINE)
    return found and found[1]
