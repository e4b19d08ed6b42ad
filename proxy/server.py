"""The proxy process: it starts its parts, listens once they are ready, and ends itself if it hangs."""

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
_SERVER_SETTINGS = {
    "handler_cancellation": True,
    "auto_decompress": False,
    "max_line_size": 1 << 16,
    "read_bufsize": BUFFER_BYTES,
}


async def end_if_hung(seconds: float = _HUNG_SECONDS) -> None:
    """A hung proxy keeps its connections open, so its operators would wait on it until their Leases ran out.

    faulthandler's timer runs outside the interpreter. When it is not reset in time, it prints where the process hangs,
    and exits.
    """
    try:
        while True:
            faulthandler.dump_traceback_later(seconds, exit=True)
            await asyncio.sleep(0.5)
    finally:
        faulthandler.cancel_dump_traceback_later()


async def main(process: Process, options: ProxyOptions) -> None:
    parts, certificate, serving = Parts(process), ServingCertificate(), asyncio.Event()
    needs = {
        "the certificate": certificate.ready,
        "the namespaces": parts.scopes.members.ready,
        "the fence": parts.peers.ready,
    }
    process.health.needs |= {name: event.is_set for name, event in {**needs, "the port": serving}.items()}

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
