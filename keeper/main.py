"""The keeper process."""

from nsgate.core.base.tasks import together
from nsgate.core.kube.discovery import Discovery
from nsgate.core.kube.lease import Lease
from nsgate.core.model import install
from nsgate.core.runtime.members import Members
from nsgate.core.runtime.process import Process
from nsgate.keeper.backfills import Backfills
from nsgate.keeper.certificates import Certificates
from nsgate.keeper.drain import Drains
from nsgate.keeper.events import announce
from nsgate.keeper.grants import Grants
from nsgate.keeper.status_writer import StatusWriter
from nsgate.keeper.tags import Tags


async def main(process: Process, external_certificates: bool) -> None:
    members = Members(process.api, process.sources, process.system_ns)
    lease = Lease(process.api, process.system_ns, install.process_name("keeper"))
    process.health.needs["the namespaces"] = members.ready.is_set
    process.health.needs["access to the Lease"] = lambda: lease.failure is None

    async def keep_scopes(writer: StatusWriter) -> None:
        await members.ready.wait()
        discovery = Discovery(process.api)
        stored = await writer.read()
        drains = Drains(process, members, discovery, writer, stored)
        tags = Tags(process, members, discovery, writer, drains)
        backfills = Backfills(process, members, writer, drains, tags, stored)
        drains.is_sweeping = backfills.is_changing
        grants = Grants(process, members, writer, drains)
        await together(
            drains.run(), tags.run(), backfills.run(), grants.run(), writer.run(), announce(process, members, drains)
        )

    async def term() -> None:
        """Starts from what is stored, for another keeper may have led since our last."""
        writer = StatusWriter(process)
        certificates = [] if external_certificates else [Certificates(process, writer).run()]
        await together(keep_scopes(writer), *certificates)

    await together(members.run(), lease.lead(term))
