"""`nsgate confirm`: lets through an edit that a scope's brake is holding back.

A brake limits how many namespaces one edit of a scope may move in or out. nsgate's keeper process records a held edit
in the status ConfigMap, with a fingerprint in `Change.held`. The command writes that fingerprint back as its
confirmation. So a confirmation never applies to a later edit than the one that the command has seen.
"""

import asyncio

from nsgate.admin.reading.installed import Installed
from nsgate.core.base.errors import Problem, quote
from nsgate.core.model import status

_POLL_SECONDS = 0.2


async def confirm_held_change(installed: Installed, scope: str, seconds: float) -> status.Change:
    """Confirms the edit, waits up to `seconds` for the keeper to let it through, and returns the edit."""
    config = await installed.config()
    config.scope(scope)  # raises a Problem for an unknown scope
    confirmed = (await installed.status()).change(scope)
    if not (confirmed and confirmed.held):
        raise Problem(f"scope {quote(scope)} has no edit that a brake holds")

    await installed.patch_status({status.CONFIRM + scope: confirmed.held})
    try:
        async with asyncio.timeout(seconds):
            while True:
                latest = (await installed.status()).change(scope)
                if not latest or latest.held != confirmed.held:
                    break
                await asyncio.sleep(_POLL_SECONDS)
    except TimeoutError:
        raise Problem("the confirmation is recorded, but the keeper has not acted on it; is it running?") from None
    if latest and latest.held:
        raise Problem(f"nothing was let through: there has been another edit, by which {latest}")
    return confirmed
