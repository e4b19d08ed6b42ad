"""One run of a controller, from its options to serving the local cluster and the remote ones.

`Controller.serve` creates a `ControllerProcess` and runs it.
"""

import logging
from dataclasses import replace

from nsgate.controller._checks import check_handlers, scope_of_named_controller, served_scope_names
from nsgate.controller._fleet import Fleet
from nsgate.controller._handlers import Handlers
from nsgate.controller._runtime import ClusterRuntime
from nsgate.controller._served_cluster import FleetSettings
from nsgate.core.base.tasks import together
from nsgate.core.kube.client.sanitise import check_command
from nsgate.core.model import install
from nsgate.core.model.clusters import LOCAL, RemoteCluster
from nsgate.core.model.names import Names, parse_list
from nsgate.core.runtime.members import Members
from nsgate.core.runtime.options import ControllerOptions, check_name
from nsgate.core.runtime.process import Process, serve
from nsgate.core.runtime.served import ServedNamespaces
from nsgate.core.sharding.leadership import Leadership

log = logging.getLogger("nsgate")


class ControllerProcess:
    """Runs a controller's handlers. The constructor raises a Problem for options that cannot be used.

    `added_clusters` is the dict in which `Controller.add_cluster` keeps its clusters, and may change at any time.
    """

    def __init__(
        self, handlers: Handlers, options: ControllerOptions, added_clusters: dict[str, RemoteCluster]
    ) -> None:
        self.fleet: Fleet | None = None  # set while the process serves
        finalizer = install.CLEANUP_PREFIX + (options.name or handlers.scope or "default")
        self._handlers = replace(handlers, finalizer=finalizer)
        self._options = options
        self._added_clusters = added_clusters

        if options.name:
            self._identity = f"operator-{options.name}"
            default_lease = install.process_name(self._identity)
        else:
            self._identity = "controller"
            default_lease = install.controller_lease(handlers.scope)
        self._lease_name = options.lease or check_name(default_lease, "--lease")

        self._list_override: Names | None = None
        if options.watch_namespace is not None:
            self._list_override = parse_list(options.watch_namespace, "--watch-namespace")

        self._check_credential_commands()

    def _check_credential_commands(self) -> None:
        """Raises unless --allow-exec permits the command of each cluster that `add_cluster` has added so far."""
        for remote in self._added_clusters.values():
            if remote.kubeconfig and remote.kubeconfig.command:
                check_command(remote.kubeconfig.command.argv[0], self._options.allow_exec)

    async def run(self) -> None:
        """Connects to the local cluster, and serves until cancelled."""
        await serve(self._identity, self._options, self._serve, follow_lists=self._list_override is None)

    async def _serve(self, process: Process) -> None:
        if self._list_override:
            patterns = ", ".join(self._list_override.patterns) or "nothing, so no namespace is served"
            log.info("--watch-namespace replaces the live lists for this process, with: %s", patterns)

        sources = process.sources
        await sources.ready.wait()
        handlers = self._handlers
        name = self._options.name
        if name:
            handlers = replace(handlers, scope=scope_of_named_controller(name, handlers, sources.config))
        check_handlers(handlers, sources.config, is_named=bool(name))

        served = self._local_namespaces(process)
        leadership = Leadership(
            process, self._identity, self._lease_name, served, lambda: served_scope_names(handlers, sources.config)
        )
        process.health.needs["the namespaces"] = served.members.ready.is_set
        settings = FleetSettings(process, handlers, self._lease_name, self._list_override, reads_secrets=not name)
        self._check_credential_commands()  # again, for clusters that were added while the config was being read
        self.fleet = Fleet(settings, self._added_clusters, self._options.allow_exec)
        try:
            async with handlers.lifespan():
                leading = leadership.lead(lambda share: ClusterRuntime(process, share, handlers).run)
                await together(served.run(), leading, self.fleet.run())
        finally:
            self.fleet = None

    def _local_namespaces(self, process: Process) -> ServedNamespaces:
        # With `--namespaced` there is no keeper and no right to read Namespaces, so there are no tags or drains.
        namespaced = self._options.namespaced
        members = Members(process.api, process.sources, override=self._list_override, fixed=namespaced)
        return ServedNamespaces(LOCAL, members, tags=not namespaced, drains=not namespaced)
