"""The proxy process: it starts its parts, listens once they are ready, and ends itself if it hangs.

`nsgate proxy` runs `main`. When the proxy stops, it cleanly ends the watches that combine many namespaces (merged
watches), and writes a last report, from which the other proxies take over.
"""

import asyncio
import faulthandler

from nsgate.certs.serving import ServingCertificate
from nsgate.core.base.tasks import alongside, together
from nsgate.core.runtime.options import ProxyOptions
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.serving import listening
from nsgate.proxy.forward.request import BUFFER_BYTES, forwarding
from nsgate.proxy.parts import Parts
from nsgate.proxy.routing import Router
from nsgate.proxy.view.reads import Reads

_HUNG_SECONDS = 5  # half the time in which a leader must renew its Lease
_HUNG_AT_START_SECONDS = 60  # no operator waits on a proxy that does not listen yet
_TIMER_RESET_SECONDS = 0.5
_MAX_LINE_BYTES = 64 << 10  # of a request's first line, which holds its selectors and its continue token
_SERVER_SETTINGS = {
    "handler_cancellation": True,  # a client that hangs up cancels the work on its request
    "auto_decompress": False,  # a request's body is passed on as it came
    "max_line_size": _MAX_LINE_BYTES,
    "read_bufsize": BUFFER_BYTES,
}


async def end_if_hung(seconds: float = _HUNG_SECONDS) -> None:
    """Ends the process if the event loop is blocked for `seconds`. Runs until it is cancelled.

    A hung proxy keeps its connections open, so its operators would wait on it until their Leases ran out.
    faulthandler's timer runs outside the interpreter. When the timer is not reset in time, it prints where the process
    hangs, and exits.
    """
    try:
        while True:
            faulthandler.dump_traceback_later(seconds, exit=True)
            await asyncio.sleep(_TIMER_RESET_SECONDS)
    finally:
        faulthandler.cancel_dump_traceback_later()


async def main(process: Process, options: ProxyOptions) -> None:
    """Runs the proxy until it is cancelled."""
    parts = Parts(process)
    certificate = ServingCertificate()
    serving = asyncio.Event()
    needs = {  # what must be ready before the proxy listens
        "the certificate": certificate.ready,
        "the namespaces": parts.scopes.members.ready,
        "the fence": parts.peers.ready,
    }
    readiness = {**needs, "the port": serving}
    process.health.needs |= {name: event.is_set for name, event in readiness.items()}

    async def wait_for_needs() -> None:
        for event in needs.values():
            await event.wait()

    async def listen() -> None:
        await alongside(wait_for_needs(), end_if_hung(_HUNG_AT_START_SECONDS))
        async with forwarding(process.api) as forwarder:
            reads = Reads(parts, forwarder, options.max_merged_watches)
            router = Router(parts, forwarder, reads)
            async with listening(router.handle, options.address, "--address", certificate.context, **_SERVER_SETTINGS):
                serving.set()
                try:
                    await end_if_hung()
                finally:
                    parts.is_stopping = True
                    await reads.end_merged_watches()
                    await parts.peers.sign_off()

    following = certificate.follow(process.api, process.system_ns, options.cert_dir)
    await together(following, parts.run(), listen())
