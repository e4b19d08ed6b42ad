"""What Linux says about a process, and about the machine."""

import ctypes
import os
import re
import time
from pathlib import Path


def cpu_seconds(pid):
    """User and system time, of all threads, by the process's own clock: /proc counts only hundredths."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)


def cpu_when_quiet(pid):
    """Waits a little for deferred work to end, so that it is counted too."""
    now = cpu_seconds(pid)
    for _ in range(40):
        time.sleep(0.25)
        before, now = now, cpu_seconds(pid)
        if now - before < 0.002:
            break
    return now


def peak_memory(pid):
    """In MiB."""
    return int(_field(f"/proc/{pid}/status", "VmHWM").split()[0]) / 1024


def memory(pid):
    return int(_field(f"/proc/{pid}/status", "VmRSS").split()[0]) / 1024


def hardware():
    memory = int(_field("/proc/meminfo", "MemTotal").split()[0]) / 2**20
    model = _field("/proc/cpuinfo", "model name") or os.uname().machine
    return f"{len(os.sched_getaffinity(0))} cores of {model}, {memory:.0f} GiB"


def _field(file, name):
    found = re.search(rf"^{name}\s*:\s*(.*)", Path(file).read_text(), re.MULTILINE)
    return found and found[1]
