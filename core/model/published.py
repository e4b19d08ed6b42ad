"""The format of the ConfigMap nsgate-scopes: the part of the config that every signed-in user may read.

It lets a tenant find out which label a namespace lacks. The config and the status name other tenants' namespaces, so
they stay private. This ConfigMap says whether a scope also selects by name, and never lists the names.
"""

import msgspec

from nsgate.core.base.errors import Problem
from nsgate.core.kube.selector import Term
from nsgate.core.model import install
from nsgate.core.model.config import Config
from nsgate.core.model.grants import wanted_bindings
from nsgate.core.model.scope import Scope

KEY = "scopes.json"


class PublishedScope(msgspec.Struct, rename="camel", omit_defaults=True):
    """What tenants may know of one scope."""

    name: str
    resources: tuple[str, ...] = ()
    selector: tuple[Term, ...] = ()
    holding: tuple[str, ...] = ()
    by_name: bool = False  # the scope has `names` or `fromConfigMap`
    tag: str = ""  # as key=value
    tagged: tuple[str, ...] = ()
    has_grants: bool = False


def publish(config: Config, system_ns: str) -> str:
    """The text that the renderer stores under KEY."""
    return msgspec.json.encode([_published(scope, system_ns) for scope in config.scopes]).decode()


def read_published(text: str) -> list[PublishedScope]:
    """Reads the text that `publish` made."""
    try:
        return msgspec.json.decode(text, type=list[PublishedScope])
    except msgspec.DecodeError as error:
        raise Problem(f"ConfigMap {install.PUBLISHED_MAP} is damaged ({error}); ask a cluster admin") from None


def _published(scope: Scope, system_ns: str) -> PublishedScope:
    rule = scope.namespaces
    return PublishedScope(
        name=scope.name,
        resources=(*scope.tagged, *scope.namespaced),
        selector=rule.selector,
        holding=rule.holding,
        by_name=rule.names is not None or bool(rule.from_config_map),
        tag=str(scope.tag) if scope.tagged else "",
        tagged=scope.tagged,
        has_grants=bool(wanted_bindings(scope, system_ns)),
    )
