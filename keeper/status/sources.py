"""What the ConfigMap nsgate-status says about the config and the ConfigMaps that list namespaces (live lists).

The status holds their last good copies, for a process that starts while the original is broken. It also records every
object label (tag) and finalizer that the config uses, so that `nsgate prune` can find those after the config has
dropped them.
"""

from nsgate.core.base.errors import Problem
from nsgate.core.model import install, status
from nsgate.core.model.config import Config
from nsgate.core.model.configfile import parse_config
from nsgate.core.model.status import KeeperProblem, Status
from nsgate.core.runtime.sources import Sources
from nsgate.keeper.status.writer import Entries


def source_entries(sources: Sources, stored: Status) -> Entries:
    entries: Entries = {"version": status.VERSION, install.CONFIG_KEY: sources.config_source.text}
    for resource, tag in status.tags_of(sources.config):
        key, value = status.tag_entry(resource, tag)
        entries[key] = value
    for resource, finalizer in status.finalizers_of(sources.config):
        key, value = status.finalizer_entry(resource, finalizer)
        entries[key] = value
    for name, source in sources.lists.items():
        key = status.LIST + name
        # A list that this process has never been able to read keeps the copy that is stored.
        entries[key] = source.text if source.value else stored.data.get(key)
    return entries


def stored_config(stored: Status) -> Config:
    """The config that the last keeper served. If there was none, a config with no scopes."""
    try:
        return parse_config(stored.data[install.CONFIG_KEY], install.STATUS_MAP)
    except (KeyError, Problem):
        return Config(version=1, scopes=())


def source_problems(sources: Sources) -> list[KeeperProblem]:
    """One problem for the config and for each live list that is missing or malformed."""
    return [KeeperProblem("Source", "", message) for message in sources.problems()]
