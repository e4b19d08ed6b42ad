"""Finds the facts that the running webhook needs to decide a review.

Most reviews are answered from the cache of namespaces. The webhook asks the API server only when that cache may be
behind: when it disagrees with the registration entry that called, and before a scope's label (tag) is refused.
"""

import logging
import math
import time
from collections.abc import Mapping
from functools import lru_cache

from cachetools import TTLCache
from msgspec.structs import replace

from nsgate.core.base.errors import Problem
from nsgate.core.model.membership import is_eligible
from nsgate.core.runtime.members import Members, Namespace
from nsgate.core.runtime.process import Process
from nsgate.webhook.app import Endpoint
from nsgate.webhook.decide import Facts, tagging_scopes, validate
from nsgate.webhook.review import Request

log = logging.getLogger("nsgate")

# The API server gives up on a write after 34 seconds, so no write can have raced a change that is older than this.
SETTLE_SECONDS = 35.0
_FETCH_SECONDS = 1.5  # the timeout for reading a namespace from the API server


class FactLookup:
    """Builds the Facts for each review from the config, the status and the namespace, and follows their changes."""

    def __init__(self, process: Process, members: Members) -> None:
        self._sources = process.sources
        self._system_ns = process.system_ns
        self._config_map = process.options.configmap
        self._members = members
        self._cached_facts = lru_cache(256)(self._facts_from_cache)
        # These three tell whether a write can be racing a change.
        self._config_changed_at = time.monotonic()
        self._recently_changed: TTLCache[str, None] = TTLCache(math.inf, SETTLE_SECONDS)
        self._last_held: Mapping[str, frozenset[str]] = {}

        self._sources.changed.connect(self._cached_facts.cache_clear)
        self._sources.status_changed.connect(self._on_status_changed)
        members.reviewed.connect(self._on_config_applied)
        members.namespaces.updated.connect(self._on_namespace_updated)

    async def find(self, endpoint: Endpoint, request: Request) -> Facts:
        config = self._sources.config
        if not tagging_scopes(request, config, self._system_ns):
            return Facts(config, self._system_ns, config_map=self._config_map)

        name = request.namespace or ""
        namespace = self._members.get(name)
        if namespace and self._agrees_with(endpoint, name, namespace):
            facts = self._cached_facts(name)
        else:
            facts = self._facts_about(name, await self._fetch(name))

        if endpoint.phase == "validate" and validate(request, facts).refusal:
            return replace(facts, settled=await self._is_settled(name))
        return facts

    def _agrees_with(self, endpoint: Endpoint, name: str, namespace: Namespace) -> bool:
        """Whether the cached namespace is on the side of the scope that the API server's own cache put it on."""
        scope = self._sources.config.by_name.get(endpoint.scope)
        if scope is None:
            return True
        if endpoint.side == "inside":
            return name in self._members.of(scope.name) or is_eligible(scope, name, namespace.labels, self._system_ns)
        if endpoint.side == "outside":
            return not is_eligible(scope, name, namespace.labels, self._system_ns)
        return True

    async def _fetch(self, name: str) -> Namespace | None:
        try:
            return await self._members.fetch(name, _FETCH_SECONDS)
        except Problem as error:
            log.warning("cannot read namespace %s, so the keeper will see to this write: %s", name, error)
            return None

    def _facts_from_cache(self, name: str) -> Facts:
        return self._facts_about(name, self._members.get(name))

    def _facts_about(self, name: str, namespace: Namespace | None) -> Facts:
        status = self._sources.status
        return Facts(
            config=self._sources.config,
            system_ns=self._system_ns,
            namespace_labels=namespace.labels if namespace else None,
            lists=self._sources.readable_lists,
            config_map=self._config_map,
            held=[scope for scope, names in status.held.items() if name in names],
            barred=[scope for scope, names in status.admitted.items() if name not in names],
        )

    async def _is_settled(self, name: str) -> bool:
        """Whether the namespace, the config and the lists are the same as when the oldest running write began."""
        config_age = time.monotonic() - self._config_changed_at
        if config_age <= SETTLE_SECONDS or name in self._recently_changed:
            return False
        cached = self._members.get(name)
        if cached is None:
            return False
        try:
            return cached == await self._members.fetch(name, _FETCH_SECONDS)
        except Problem:
            return False

    def _on_config_applied(self) -> None:
        self._config_changed_at = time.monotonic()

    def _on_namespace_updated(self, _: str, name: str) -> None:
        self._recently_changed[name] = None
        self._cached_facts.cache_clear()

    def _on_status_changed(self) -> None:
        """Counts a namespace as changed when the keeper adds it to a scope's `held` list, or takes it off."""
        held = self._sources.status.held
        for scope in {*held, *self._last_held}:
            for name in held.get(scope, frozenset()) ^ self._last_held.get(scope, frozenset()):
                self._recently_changed[name] = None
        self._last_held = held
        self._cached_facts.cache_clear()
