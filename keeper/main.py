"""The process `nsgate keeper`, which reconciles nsgate's labels on objects, its RoleBindings and its certificates.

Every keeper Pod follows the namespaces, so that it can take over at once. Only the Pod that holds the Lease writes.
"""

from prometheus_client import Gauge

from nsgate.core.base.tasks import together
from nsgate.core.kube.discovery import Discovery
from nsgate.core.kube.lease import Lease
from nsgate.core.model import install, status
from nsgate.core.runtime.process import Process
from nsgate.keeper.certificates.renewal import Renewal
from nsgate.keeper.grants.confinement import count_unconfined
from nsgate.keeper.leader import Leader
from nsgate.keeper.members.guards import Guards
from nsgate.keeper.status.events import NamespaceEvents
from nsgate.keeper.status.writer import StatusWriter
from nsgate.keeper.term import Term

LEADING = Gauge("nsgate_keeper_leading", "Whether this keeper holds the Lease.")


async def main(process: Process, external_certificates: bool) -> None:
    """Runs the keeper until cancelled. With `external_certificates`, someone else issues the serving certificate."""
    await _Keeper(process, external_certificates).run()


class _Keeper:
    """Follows each scope's namespaces (members), competes for the Lease, and runs a `Leader` while holding it."""

    def __init__(self, process: Process, external_certificates: bool) -> None:
        self._process = process
        self._external_certificates = external_certificates
        self._guards = Guards(process)  # owns `members`, and watches the webhook entries that check opt-ins
        self._writer: StatusWriter | None = None  # the writer of the latest term as leader
        name = install.process_name("keeper")
        self._lease = Lease(process.api, process.system_ns, name, annotations=self._lease_annotations)

    async def run(self) -> None:
        LEADING.set_function(lambda: self._lease.leading)
        self._process.health.needs["the namespaces"] = self._guards.members.ready.is_set
        self._process.health.needs["access to the Lease"] = lambda: self._lease.failure is None
        await together(self._guards.run(), self._lease.lead(self._lead))

    def _lease_annotations(self) -> dict[str, str | None]:
        """The annotations for the Lease, which carry the error if the keeper cannot write the status."""
        if self._writer is None:
            return {}
        return status.lease_notes([self._writer.failure] if self._writer.failure else [])

    async def _lead(self) -> None:
        """Runs while this Pod holds the Lease (one term). Certificate renewal does not wait for the namespaces."""
        self._writer = StatusWriter(self._process)
        renewal = None if self._external_certificates else Renewal(self._process, self._writer)
        work = [self._keep_scopes(self._writer, renewal), count_unconfined(self._process)]
        if renewal:
            work.append(renewal.run())
        await together(*work)

    async def _keep_scopes(self, writer: StatusWriter, renewal: Renewal | None) -> None:
        """Runs a `Leader` from a fresh read of nsgate-status, as another Pod may have held the Lease meanwhile."""
        members = self._guards.members
        await members.ready.wait()
        term = Term(
            process=self._process,
            members=members,
            discovery=Discovery(self._process.api),
            writer=writer,
            events=NamespaceEvents(self._process.api, members),
        )
        stored = await writer.read()
        await Leader(term, stored, self._guards, renewal).run()
