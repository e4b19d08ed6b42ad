"""What the parts of the keeper share during one term, which is the time for which this process holds the Lease."""

from dataclasses import dataclass

from nsgate.core.kube.client.api import Api
from nsgate.core.kube.discovery import Discovery
from nsgate.core.model.config import Config
from nsgate.core.model.status import Status
from nsgate.core.runtime.members import Members
from nsgate.core.runtime.process import Process
from nsgate.keeper.status.events import NamespaceEvents
from nsgate.keeper.status.writer import StatusWriter


@dataclass(frozen=True)
class Term:
    """The connections and caches that every part reads, and the two ways in which a part reports."""

    process: Process
    members: Members
    discovery: Discovery
    writer: StatusWriter
    events: NamespaceEvents

    @property
    def api(self) -> Api:
        return self.process.api

    @property
    def config(self) -> Config:
        """The config that is in force now."""
        return self.process.sources.config

    @property
    def status(self) -> Status:
        """The status as this process's watch last saw it. That can be behind what the keeper has written."""
        return self.process.sources.status
