"""The keeper process."""

from nsgate.core import install
from nsgate.core.discovery import Discovery
from nsgate.core.lease import Lease
from nsgate.core.members import Members
from nsgate.core.process import Process
from nsgate.core.tasks import together
from nsgate.keeper.certificates import Certificates
from nsgate.keeper.drain import Drains
from nsgate.keeper.events import announce
from nsgate.keeper.grants import Grants
from nsgate.keeper.ledger import Ledger
from nsgate.keeper.tags import Tags


async def main(process: Process, external_certificates: bool) -> None:
    members = Members(process.api, process.sources, process.home)
    lease = Lease(process.api, process.home, install.process_name("keeper"))
    process.health.needs["the namespaces"] = members.ready.is_set
    process.health.needs["access to the Lease"] = lambda: lease.failure is None

    async def keep_scopes(ledger: Ledger) -> None:
        await members.ready.wait()
        discovery = Discovery(process.api)
        drains = Drains(process, members, discovery, ledger, await ledger.read())
        tags = Tags(process, members, discovery, ledger, drains)
        grants = Grants(process, members, ledger, drains, tags)
        await together(drains.run(), tags.run(), grants.run(), ledger.run(), announce(process, members, drains))

    async def term() -> None:
        """Starts from what is stored, for another keeper may have led since our last."""
        ledger = Ledger(process)
        certificates = [] if external_certificates else [Certificates(process, ledger).run()]
        await together(keep_scopes(ledger), *certificates)

    await together(members.run(), lease.lead(term))
