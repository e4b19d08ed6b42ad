"""Waiting for a condition, which is what tests do in place of sleeping."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

_FIRST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 0.25


def eventually(check, seconds=60):
    """Waits until `check` returns something true, and returns that value.

    Most conditions hold almost at once. So that a long wait costs little CPU, the pauses grow with the wait, and with
    the time that a check takes.
    """
    started = checked_at = time.monotonic()
    while not (result := check()):
        now = time.monotonic()
        assert now < started + seconds, f"still {result!r} after {seconds} s"
        longest = _LONGEST_PAUSE_SECONDS + min(now - checked_at, 1)
        time.sleep(min(_FIRST_PAUSE_SECONDS + (now - started) / 5, longest))
        checked_at = time.monotonic()
    return result


def becomes(read, wanted, seconds=60):
    """Waits until `read` returns `wanted`. A failure shows the difference."""
    with suppress(AssertionError):
        eventually(lambda: read() == wanted, seconds)
        return
    assert read() == wanted


async def until(check):
    """`eventually` for a test whose event loop must keep running."""
    await asyncio.to_thread(eventually, check)


def in_parallel(work, items, threads=8):
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))
