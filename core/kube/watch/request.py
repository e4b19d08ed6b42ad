"""Sending one watch request, for the watcher and for the proxy's views."""

import asyncio
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple

from nsgate.core.kube.client.api import Api, Query
from nsgate.core.kube.client.multiplex import Multiplexer, Reader, stream_over_http1
from nsgate.core.kube.errors import NoAnswer


class WatchRequest(NamedTuple):
    """A request for the events after `version`, with bookmarks. It asks the server to end the watch after `seconds`."""

    path: str
    selectors: Query
    accept: str
    version: str
    seconds: int

    def open(self, api: Api, multiplexer: Multiplexer | None, grace: float) -> AbstractAsyncContextManager[Reader]:
        """Yields a reader of the reply. A watch that outlives its time by `grace` seconds is cut off as silent."""
        query = {
            **self.selectors,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self.version,
            "timeoutSeconds": self.seconds,
        }
        if multiplexer:
            return multiplexer.watch(self.path, query, self.accept, self.seconds + grace)
        return stream_over_http1(api, self.path, query, self.accept, self.seconds + grace)


def fail_if_ended_at_once(opened_at: float) -> None:
    """Raises for a watch that has lasted under a second by the event loop's clock, so that its caller backs off."""
    if asyncio.get_running_loop().time() < opened_at + 1:
        raise NoAnswer("the API server ended the watch at once")
