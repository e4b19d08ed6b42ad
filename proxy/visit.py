"""A request from an operator's ServiceAccount (a viewer), with all that the proxy has found out about its caller."""

import time
from dataclasses import dataclass, field

from aiohttp import web

from nsgate.core.model.scope import Scope
from nsgate.proxy.callers import Caller
from nsgate.proxy.clients import Client


@dataclass(frozen=True)
class Visit:
    """One request from a viewer. `path` and `query` are as they were sent, but without the prefix /scopes/NAME."""

    request: web.BaseRequest = field(repr=False)
    path: str
    query: str
    token: str = field(repr=False)
    caller: Caller
    scope: Scope
    client: Client
    received_at: float = field(default_factory=time.monotonic)

    @property
    def target(self) -> str:
        return target_of(self.path, self.query)


def target_of(path: str, query: str) -> str:
    return f"{path}?{query}" if query else path
