"""Posts the Events that tell a namespace's tenants that it joins, leaves or waits to leave a scope, and what fails."""

import logging

from nsgate.core.kube.client.api import Api
from nsgate.core.kube.events import Event, Recorder
from nsgate.core.kube.kinds import NAMESPACES
from nsgate.core.runtime.members import Members

log = logging.getLogger("nsgate")


class NamespaceEvents:
    """Queues Events, which `run` writes in the background. An Event is never retried, and a flood is dropped."""

    def __init__(self, api: Api, members: Members) -> None:
        self._members = members
        self._recorder = Recorder(api)

    async def run(self) -> None:
        await self._recorder.run()

    def announce_move(self, scope: str, namespace: str) -> None:
        """Logs that the namespace has joined or left the scope, and queues an Event that says so."""
        is_member = namespace in self._members.of(scope)
        verb = "joined" if is_member else "left"
        log.info("scope %s: namespace %s %s", scope, namespace, verb)
        message = "the namespace is a member now" if is_member else "the namespace is no longer a member"
        self.tell(scope, namespace, verb.capitalize(), message)

    def tell(self, scope: str, namespace: str, reason: str, message: str) -> None:
        """Queues a Normal Event about the namespace's part in one scope."""
        self._submit(namespace, reason, f"scope {scope}: {message}", warning=False)

    def warn(self, namespace: str, reason: str, message: str) -> None:
        """Logs a warning about the namespace, and queues a Warning Event."""
        log.warning("namespace %s: %s", namespace, message)
        self._submit(namespace, reason, message, warning=True)

    def _submit(self, name: str, reason: str, message: str, *, warning: bool) -> None:
        """Queues an Event, unless the namespace is gone or is being deleted, where none can be created."""
        namespace = self._members.get(name)
        if namespace and not namespace.terminating:
            meta = {"name": name, "uid": namespace.uid}
            self._recorder.submit(Event(NAMESPACES, meta, reason, message, warning))
