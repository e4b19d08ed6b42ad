"""The watchdog that ends a proxy whose event loop is blocked. Each test runs it in a process of its own."""

import subprocess
import sys

PROGRAM = """
import asyncio, time
from nsgate.proxy import server

async def main():
    watching = asyncio.create_task(server.end_if_hung(2))
    await asyncio.sleep(0)
    {}

asyncio.run(main())
"""


def run(statement):
    return subprocess.run([sys.executable, "-c", PROGRAM.format(statement)], capture_output=True, text=True, timeout=60)


def test_a_proxy_that_hangs_exits_and_says_where():
    ended = run("time.sleep(50)")
    assert ended.returncode == 1
    assert "line 8 in main" in ended.stderr


def test_a_proxy_that_only_waits_goes_on():
    assert run("await asyncio.sleep(3)").returncode == 0
