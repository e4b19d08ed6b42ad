"""The webhook process, which `nsgate webhook` runs: a cache of namespaces, a certificate, and an HTTPS server."""

import asyncio
from pathlib import Path

from nsgate.certs.serving import ServingCertificate
from nsgate.core.base.tasks import together
from nsgate.core.runtime.members import Members
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.serving import listening
from nsgate.webhook.app import Reviewer
from nsgate.webhook.lookup import FactLookup
from nsgate.webhook.record import Recorder


async def main(process: Process, address: str, cert_dir: Path | None, record: Path | None) -> None:
    """Answers reviews at `address` until cancelled. `record` is the folder to save the reviews in, if any."""
    members = Members(process.api, process.sources)
    lookup = FactLookup(process, members)
    certificate = ServingCertificate()
    recorder = Recorder(record) if record else None
    serving = asyncio.Event()
    process.health.needs["the namespaces"] = members.ready.is_set
    process.health.needs["the certificate"] = certificate.ready.is_set
    process.health.needs["the port"] = serving.is_set

    async def serve() -> None:
        # The port stays closed until the webhook can decide. The API server notices that faster than any error reply.
        await members.ready.wait()
        await certificate.ready.wait()
        reviewer = Reviewer(lookup.find, recorder)
        async with listening(reviewer.handle, address, "--address", certificate.context, auto_decompress=False):
            serving.set()
            if recorder:
                await recorder.run()
            else:
                await asyncio.Future()

    await together(members.run(), certificate.follow(process.api, process.system_ns, cert_dir), serve())
