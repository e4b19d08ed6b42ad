"""Counts the operators' ServiceAccounts that have cluster-wide rights again, for the alert NsgateOperatorUnconfined.

That happens when an operator's original manifests are applied over the manifests that `nsgate adopt` wrote.
"""

import asyncio
from contextlib import suppress

from prometheus_client import Gauge

from nsgate.core.base.errors import Problem
from nsgate.core.base.logs import LogOnce
from nsgate.core.runtime.confinement import regained
from nsgate.core.runtime.process import Process

UNCONFINED = Gauge("nsgate_unconfined_accounts", "Adopted accounts that have cluster-wide rights again.")

_INTERVAL_SECONDS = 60
_RETRY_SECONDS = 5


async def count_unconfined(process: Process) -> None:
    """Counts at each change of the config, and once a minute. After a failure the metric keeps its value."""
    await process.sources.ready.wait()
    config_changed = asyncio.Event()
    failure_log = LogOnce()
    try:
        with process.sources.changed.connected(config_changed.set):
            while True:
                config_changed.clear()
                pause = _INTERVAL_SECONDS
                try:
                    UNCONFINED.set(await _count(process))
                    failure_log.forget()
                except Problem as error:
                    failure_log.say(f"cannot check the rights of the adopted accounts: {error}")
                    pause = _RETRY_SECONDS
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await config_changed.wait()
    finally:
        UNCONFINED.set(0)  # only the leader reports a count


async def _count(process: Process) -> int:
    """Counts the unconfined accounts. Skips an adoption that keeps a ClusterRole, whose rights are intended."""
    count = 0
    for scope in process.sources.config.scopes:
        for adoption in scope.adopted:
            if adoption.choices.keep_roles:
                continue
            for account in adoption.accounts:
                if await regained(process.api, scope, adoption, account):
                    count += 1
    return count
