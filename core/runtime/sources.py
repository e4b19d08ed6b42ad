"""Follows the ConfigMaps in nsgate's namespace that steer a process: the config, the live lists and the status.

A live list names a scope's namespaces, and `nsgate keeper` writes the status. A config or a list that is missing or
malformed never counts as empty. The last good one stays in force, and a process that starts meanwhile takes the
keeper's copy from the status.
"""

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
BROKEN = Gauge("nsgate_broken_sources", "How many of the config and the live lists are missing or malformed.")
T = TypeVar("T")


class WatchedConfigMap:
    """The data of one ConfigMap. `on_change` is called after each list, and after each change of the data."""

    def __init__(self, api: Api, namespace: str, name: str, on_change: Callable[[], None]) -> None:
        self.name = name
        self.title = f"ConfigMap {namespace}/{name}"
        self._api = api
        self._target = Target(CONFIG_MAPS, namespace, name)
        self._store: Store[dict[str, str]] = Store(lambda obj: obj.get("data") or {})
        self._store.settled.connect(on_change)

    @property
    def has_been_listed(self) -> bool:
        return self._store.ready.is_set()

    @property
    def data(self) -> dict[str, str] | None:
        """None if the ConfigMap does not exist."""
        return self._store.get(self._target.namespace, self._target.name)

    async def run(self) -> None:
        await Watcher(self._api, self._target, self._store).run()


class Source(Generic[T]):
    """One key of one ConfigMap, parsed. While that key is missing or malformed, the last good value is kept."""

    def __init__(self, config_map: WatchedConfigMap, key: str, parse: Callable[[str, str], T]) -> None:
        self.value: T | None = None
        self.text: str | None = None  # from which `value` was parsed
        self.problem: str | None = None
        self.config_map = config_map
        self._key = key
        self._parse = parse
        self._log = LogOnce()

    async def run(self) -> None:
        await self.config_map.run()

    def refresh(self, saved: str | None) -> bool:
        """Parses the ConfigMap's present data, and returns whether the value has changed.

        `saved` is the keeper's copy of the last good text, which is used if this process has never seen a good one.
        """
        if not self.config_map.has_been_listed:
            return False
        text_before = self.text
        error = self._load()
        if error:
            if self.value is None and saved is not None:
                self._load_text(saved)
            self.problem = f"{error} ({self._consequence()})"
            self._log.say(self.problem)
        else:
            self.problem = None
            was_broken = self._log.forget()
            if was_broken or self.text != text_before:
                log.info("loaded %s", self.config_map.title)
        return self.text != text_before

    def _load(self) -> str | None:
        """Sets the value from the ConfigMap. Returns what is wrong, if that fails."""
        data = self.config_map.data
        if data is None:
            return f"{self.config_map.title} does not exist"
        if self._key not in data:
            return f'{self.config_map.title} has no key "{self._key}"'
        return self._load_text(data[self._key])

    def _load_text(self, text: str) -> str | None:
        """Parses `text` and sets the value. Returns what is wrong, if that fails."""
        if text == self.text:
            return None
        try:
            self.value = self._parse(text, f"{self.config_map.title}, {self._key}")
        except Problem as error:
            return str(error)
        self.text = text
        return None

    def _consequence(self) -> str:
        """What it means for the user that this source is broken."""
        if self.value is not None:
            return "the last good one stays in force"
        consequence = "nothing is done without it"
        if self._key == install.CONFIG_KEY and self.config_map.data is None:
            consequence += "; if nsgate is in another namespace, pass --namespace or set NSGATE_NAMESPACE"
        return consequence


class Sources:
    """The config, the live lists and the status, as one process sees them.

    `config` and `readable_lists` are those in force. They differ from `written` and `written_lists` while a brake holds
    an edit. With `follow_lists` false, no live list is watched.
    """

    def __init__(self, api: Api, system_ns: str, config_map: str, *, follow_lists: bool = True) -> None:
        # Sent when the config or a list has changed, or something in the status that decides who is a member.
        self.changed: Signal[[]] = Signal()
        # Sent when anything in the status has changed.
        self.status_changed: Signal[[]] = Signal()
        # Sent after any of the ConfigMaps has changed, also when only a problem came or went.
        self.refreshed: Signal[[]] = Signal()
        self.ready = asyncio.Event()  # there is a config

        self.api = api
        self.system_ns = system_ns
        self.status = Status({})
        self.config_source = self._new_source(config_map, install.CONFIG_KEY, parse_config)
        self.lists: dict[str, Source[Names]] = {}  # by the ConfigMap's name
        self.readable_lists: dict[str, Names] = {}  # by `Namespaces.live_list`

        self._config: Config | None = None
        self._follow_lists = follow_lists
        self._status_map = WatchedConfigMap(api, system_ns, install.STATUS_MAP, self._read_status)
        self._list_watches: Supervisor[Source[Names]] = Supervisor(Source.run)
        self._membership_entries: dict[str, str] = {}

    @property
    def config(self) -> Config:
        """The config in force. It exists only once `ready` is set."""
        assert self._config is not None
        return self._config

    @property
    def written(self) -> Config:
        """The last good config from the ConfigMap. It exists only once `ready` is set."""
        assert self.config_source.value is not None
        return self.config_source.value

    @property
    def written_lists(self) -> dict[str, Names]:
        """The last good list from each ConfigMap that has had one."""
        return {name: source.value for name, source in self.lists.items() if source.value}

    def problems(self) -> list[str]:
        """One message for each source that is missing or malformed."""
        problems = [self.config_source.problem, *(source.problem for source in self.lists.values())]
        return [problem for problem in problems if problem]

    async def run(self) -> None:
        await together(self._status_map.run(), self.config_source.run(), self._list_watches.run())

    def _new_source(self, name: str, key: str, parse: Callable[[str, str], T]) -> Source[T]:
        return Source(WatchedConfigMap(self.api, self.system_ns, name, self._refresh), key, parse)

    def _read_status(self) -> None:
        self.status = Status(self._status_map.data or {})
        self._refresh()
        self.status_changed.send()

    def _refresh(self) -> None:
        """Works out the config and the lists in force after a ConfigMap has changed, and sends the signals."""
        if not self._status_map.has_been_listed:
            return  # the status holds the last good copies, and the rules that brakes keep in force
        changed = self.config_source.refresh(self.status.data.get(install.CONFIG_KEY))
        if self.config_source.value is not None:
            changed |= self._refresh_lists()
            changed |= self._refresh_membership_entries()
            if changed:
                self._config, self.readable_lists = in_force(self.written, self.written_lists, self.status)
            self.ready.set()
        BROKEN.set(len(self.problems()))
        if changed:
            self.changed.send()
        self.refreshed.send()

    def _refresh_lists(self) -> bool:
        """Watches the live lists that the config names, and returns whether any list has changed."""
        names = self.written.lists if self._follow_lists else ()
        known = self.lists
        self.lists = {name: known.get(name) or self._new_source(name, install.LIST_KEY, parse_list) for name in names}
        self._list_watches.want(self.lists.values())
        changed = False
        for name, source in self.lists.items():
            changed |= source.refresh(self.status.data.get(status.LIST + name))
        return changed

    def _refresh_membership_entries(self) -> bool:
        """Returns whether any of the status's entries that decide who is a member has changed."""
        prefixes: tuple[str, ...] = (status.ADMITTED, status.HOLDING)
        if any(scope.brake for scope in self.written.scopes):
            prefixes += (status.RULE, status.LIST)
        before = self._membership_entries
        self._membership_entries = {key: value for key, value in self.status.data.items() if key.startswith(prefixes)}
        return self._membership_entries != before
