"""The long-lived parts of the proxy, and how they are put together.

`server` builds one `Parts` for the process, and hands it to the router and to `Reads`.
"""

from nsgate.core.base.tasks import together
from nsgate.core.model.clusters import LOCAL
from nsgate.core.runtime.members import Members
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.served import ServedNamespaces
from nsgate.proxy.callers import Callers
from nsgate.proxy.clients import Clients
from nsgate.proxy.fence.fence import Fence
from nsgate.proxy.fence.peers import Peers
from nsgate.proxy.scopes import Scopes
from nsgate.proxy.sharding.viewers import ShardedViewers


class Parts:
    """Holds the parts that all requests share, and runs their background work."""

    def __init__(self, process: Process) -> None:
        self.is_stopping = False  # once true, new merged watches and writes are told to try another proxy
        self.api = process.api
        self.sources = process.sources
        members = Members(self.api, self.sources)
        self._served = ServedNamespaces(LOCAL, members)  # each scope's namespaces, and those still leaving
        self.callers = Callers(self.api)
        self.scopes = Scopes(self.sources, self._served)
        self.sharded = ShardedViewers(process, self._served)  # splits namespaces among an operator's Pods
        self.clients = Clients(self.scopes, self.sharded)  # what is remembered of each operator Pod
        self.peers = Peers(self.api, process.system_ns, self.clients)  # exchanges reports with the other proxies
        self.fence = Fence(self.scopes, self.clients, self.peers)  # refuses writes in a partly seen namespace

    async def run(self) -> None:
        await together(self._served.run(), self._run_peers(), self.sharded.run(), self.fence.run())

    async def _run_peers(self) -> None:
        # If the other proxies' reports were read first, the namespaces in them would all seem to have just joined.
        await self.scopes.members.ready.wait()
        await self.peers.run()
