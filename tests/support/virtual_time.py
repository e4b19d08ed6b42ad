"""Running asyncio code on a clock that jumps to the next timer, so that a test of timers takes no time."""

import asyncio
import functools


class HastyLoop(asyncio.SelectorEventLoop):
    """An event loop that never waits. It cannot do I/O."""

    def __init__(self):
        super().__init__()
        self.now = 0.0
        self._selector.select = self._jump  # the loop passes `select` the time until its next timer

    def time(self):
        return self.now

    def _jump(self, seconds):
        self.now += seconds
        return []


def in_virtual_time(test):
    """Turns an async test into a plain one that runs on a HastyLoop."""

    @functools.wraps(test)
    def run(*args, **fixtures):
        with asyncio.Runner(loop_factory=HastyLoop) as runner:
            runner.run(test(*args, **fixtures))

    return run
