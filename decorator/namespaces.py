"""The two watches of Namespaces that all decorators of one process share, when serving and in a dry run."""

from nsgate.core.base.tasks import together
from nsgate.core.kube.kinds import NAMESPACES
from nsgate.core.kube.watch.entry import Packer
from nsgate.core.kube.watch.store import Store
from nsgate.core.kube.watch.watcher import Target, Watcher
from nsgate.core.model.clusters import LOCAL
from nsgate.core.runtime.members import Members
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.served import ServedNamespaces


class NamespaceWatches:
    """Watches Namespaces twice. `served` says which namespaces each scope serves, from their metadata alone.

    `store` holds the complete Namespace objects, because hooks are sent Namespaces as parents and as related objects.
    """

    def __init__(self, process: Process) -> None:
        members = Members(process.api, process.sources)
        self.served = ServedNamespaces(LOCAL, members)
        self.store = Store(Packer().pack)
        self._api = process.api

    async def run(self) -> None:
        await together(self.served.run(), Watcher(self._api, Target(NAMESPACES), self.store).run())

    async def wait_until_synced(self) -> None:
        await self.served.members.ready.wait()
        await self.store.ready.wait()
