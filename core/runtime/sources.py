"""What a process follows in nsgate's namespace: the config, the live lists and the status."""

import asyncio
import logging
from collections.abc import Callable
from typing import Generic, TypeVar

from prometheus_client import Gauge

from nsgate.core.base.errors import Problem
from nsgate.core.base.logs import LogOnce
from nsgate.core.base.tasks import Signal, Supervisor, together
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.kinds import CONFIG_MAPS
from nsgate.core.kube.watch.store import Store
from nsgate.core.kube.watch.watcher import Target, Watcher
from nsgate.core.model import install, status
from nsgate.core.model.brake import in_force
from nsgate.core.model.config import Config
from nsgate.core.model.configfile import parse_config
from nsgate.core.model.names import Names, parse_list
from nsgate.core.model.status import Status

log = logging.getLogger("nsgate")
BROKEN = Gauge("nsgate_broken_sources", "The config and live lists that are missing or malformed.")
T = TypeVar("T")


def _config_map() -> Store[dict[str, str]]:
    return Store(lambda obj: obj.get("data") or {})


class Source(Generic[T]):
    """One key of one ConfigMap. While that is missing or malformed, the last good value stands."""

    def __init__(self, system_ns: str, name: str, key: str, parse: Callable[[str, str], T]) -> None:
        self.value: T | None = None
        self.text: str | None = None  # of `value`
        self._log = LogOnce()
        self.store = _config_map()
        self.target = Target(CONFIG_MAPS, system_ns, name)
        self._key, self._parse = key, parse
        self._title = f"ConfigMap {system_ns}/{name}"

    @property
    def problem(self) -> str | None:
        return self._log.last.get(None)

    def refresh(self, saved: str | None) -> bool:
        """Says whether the value changed. `saved` is the keeper's copy of the last good text."""
        if not self.store.ready.is_set():
            return False
        before, problem = self.text, None
        data = self.store.get(self.target.namespace, self.target.name)
        if data is None:
            problem = f"{self._title} does not exist"
        elif self._key not in data:
            problem = f'{self._title} has no key "{self._key}"'
        else:
            problem = self._take(data[self._key])
        if problem:
            if self.value is None and saved is not None:
                self._take(saved)
            outcome = "nothing is done without it" if self.value is None else "the last good one stands"
            if self.value is None and data is None and self._key == install.CONFIG_KEY:
                outcome += "; if nsgate is in another namespace, pass --namespace or set NSGATE_NAMESPACE"
            self._log.say(f"{problem} ({outcome})")
        elif self._log.forget() or self.text != before:
            log.info("loaded %s", self._title)
        return self.text != before

    def _take(self, text: str) -> str | None:
        if text != self.text:
            try:
                self.value, self.text = self._parse(text, f"{self._title}, {self._key}"), text
            except Problem as error:
                return str(error)
        return None


class Sources:
    """`changed` is sent when the config or a list changes, and `status_changed` when the status does.

    `config` and `readable_lists` are those in force, which differ from the written ones while a brake holds a change.
    """

    def __init__(self, api: Api, system_ns: str, config_map: str, *, follow_lists: bool = True) -> None:
        self.changed: Signal[[]] = Signal()
        self.status_changed: Signal[[]] = Signal()
        self.refreshed: Signal[[]] = Signal()  # also when only a problem came or went
        self.ready = asyncio.Event()
        self.status = Status({})
        self.config_source = Source(system_ns, config_map, install.CONFIG_KEY, parse_config)
        self.lists: dict[str, Source[Names]] = {}
        self.readable_lists: dict[str, Names] = {}
        self._config: Config | None = None
        self._overrides: dict[str, str] = {}
        self.api, self.system_ns, self._follow_lists = api, system_ns, follow_lists
        self._status = _config_map()
        self._watches: Supervisor[Source[Names]] = Supervisor(self._follow)
        self._status.settled.connect(self._read_status)
        self.config_source.store.settled.connect(self._refresh)

    @property
    def config(self) -> Config:
        """Only once `ready`."""
        assert self._config is not None
        return self._config

    @property
    def written(self) -> Config:
        assert self.config_source.value is not None
        return self.config_source.value

    @property
    def written_lists(self) -> dict[str, Names]:
        return {name: source.value for name, source in self.lists.items() if source.value}

    def problems(self) -> list[str]:
        return list(filter(None, [self.config_source.problem, *(source.problem for source in self.lists.values())]))

    async def run(self) -> None:
        await together(
            Watcher(self.api, Target(CONFIG_MAPS, self.system_ns, install.STATUS_MAP), self._status).run(),
            self._follow(self.config_source),
            self._watches.run(),
        )

    async def _follow(self, source: Source[T]) -> None:
        await Watcher(self.api, source.target, source.store).run()

    def _read_status(self) -> None:
        self.status = Status(self._status.get(self.system_ns, install.STATUS_MAP) or {})
        self._refresh()
        self.status_changed.send()

    def _refresh(self) -> None:
        if not self._status.ready.is_set():
            return
        changed = self.config_source.refresh(self.status.data.get(install.CONFIG_KEY))
        if self.config_source.value is not None:
            names = self.written.lists if self._follow_lists else ()
            self.lists = {name: self.lists.get(name) or self._new_list(name) for name in names}
            self._watches.want(self.lists.values())
            for name, source in self.lists.items():
                changed |= source.refresh(self.status.data.get(status.LIST + name))
            braked = (status.RULE, status.LIST) if any(each.brake for each in self.written.scopes) else ()
            deciding = (status.ADMITTED, status.HOLDING, *braked)
            overrides = {key: value for key, value in self.status.data.items() if key.startswith(deciding)}
            changed, self._overrides = changed or overrides != self._overrides, overrides
            if changed:
                self._config, self.readable_lists = in_force(self.written, self.written_lists, self.status)
            self.ready.set()
        BROKEN.set(len(self.problems()))
        if changed:
            self.changed.send()
        self.refreshed.send()

    def _new_list(self, name: str) -> Source[Names]:
        source = Source(self.system_ns, name, install.LIST_KEY, parse_list)
        source.store.settled.connect(self._refresh)
        return source
