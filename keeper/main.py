"""The keeper process."""

from prometheus_client import Gauge

from nsgate.core.base.tasks import together
from nsgate.core.kube.discovery import Discovery
from nsgate.core.kube.lease import Lease
from nsgate.core.model import install, status
from nsgate.core.runtime.process import Process
from nsgate.keeper.backfills import Backfills
from nsgate.keeper.ca_maps import CaMaps
from nsgate.keeper.certificates import Certificates
from nsgate.keeper.changes import Changes
from nsgate.keeper.confinement import count_unconfined
from nsgate.keeper.demand import Demand
from nsgate.keeper.drain import Drains
from nsgate.keeper.events import Events
from nsgate.keeper.grants import Grants
from nsgate.keeper.guards import Guards
from nsgate.keeper.status_writer import StatusWriter
from nsgate.keeper.tags import Tags
from nsgate.keeper.unserved import Unserved

LEADING = Gauge("nsgate_keeper_leading", "Whether this keeper holds the Lease.")


async def main(process: Process, external_certificates: bool) -> None:
    guards = Guards(process)
    members = guards.members
    lease = Lease(process.api, process.system_ns, install.process_name("keeper"))
    LEADING.set_function(lambda: lease.leading)
    process.health.needs["the namespaces"] = members.ready.is_set
    process.health.needs["access to the Lease"] = lambda: lease.failure is None

    async def keep_scopes(writer: StatusWriter) -> None:
        await members.ready.wait()
        discovery = Discovery(process.api)
        stored = await writer.read()
        changes, events = Changes(process, members, writer, stored), Events(process, members)
        drains = Drains(process, members, discovery, writer, stored)
        drains.events.connect(events.tell)
        tags = Tags(process, members, discovery, writer, drains, events)
        backfills = Backfills(process, members, writer, drains, tags, stored)
        drains.is_sweeping = backfills.is_changing
        grants = Grants(process, members, writer, drains, events)
        ca_maps = CaMaps(process, members, writer)
        unserved = Unserved(process, members, discovery)
        tags.seen.connect(unserved.note)
        demand = Demand(process, discovery, writer, unserved, stored)
        events.welcome(changes.new_scopes)
        writer.entries.append(guards.entries)
        writer.problems.insert(0, guards.problems)
        with members.moved.connected(lambda *_: writer.touch() if guards.is_missing else None):
            parts = (changes, demand, drains, tags, backfills, grants, ca_maps, writer, events, unserved)
            await together(*(part.run() for part in parts))

    async def term() -> None:
        """Starts from what is stored, for another keeper may have led since our last."""
        writer = StatusWriter(process)
        lease.annotations = lambda: status.lease_notes(writer.failures)
        certificates = [] if external_certificates else [Certificates(process, writer).run()]
        await together(keep_scopes(writer), count_unconfined(process), *certificates)

    await together(guards.run(), lease.lead(term))
