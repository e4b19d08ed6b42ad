"""Which requests go upstream as the proxy. Whatever is not plainly one of them goes as its caller."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import parse_qsl, quote, urlencode

from nsgate.core.kube import resources
from nsgate.core.model.config import Config, Scope, Tag

_COLLECTION = re.compile(r"/(?:api/v1|apis/(?P<group>[a-z0-9][-a-z0-9.]*)/[a-z][-a-z0-9]*)/(?P<plural>[-a-z0-9]+)")


@dataclass(frozen=True)
class ScopedRead:
    """A cluster-wide list or watch, narrowed to a scope."""

    scope: str
    resource: str
    tag: Tag
    query: str

    def is_due_to(self, username: str, config: Config) -> bool:
        scope = config.by_name.get(self.scope)
        return (
            scope is not None
            and scope.tag == self.tag
            and self.resource in scope.tagged
            and username in scope.viewer_names
        )


def narrow(scope: Scope, method: str, path: str, query: str, headers: Iterable[str]) -> ScopedRead | None:
    """`path` and `query` are as they were sent. The query is rebuilt, so upstream cannot read it differently."""
    match = _COLLECTION.fullmatch(path)
    if method != "GET" or not match or any(name.lower().startswith("impersonate-") for name in headers):
        return None
    resource = resources.join(match["plural"], match["group"] or "")
    try:
        pairs = parse_qsl(query, keep_blank_values=True, errors="strict", max_num_fields=32)
    except ValueError:
        return None
    parameters = dict(pairs)
    if resource not in scope.tagged or len(parameters) != len(pairs):
        return None
    # Selectors know only AND. The tag comes first, so nothing that follows can cut it off.
    theirs = parameters.get("labelSelector", "").strip()
    parameters["labelSelector"] = f"{scope.tag},{theirs}" if theirs else str(scope.tag)
    return ScopedRead(scope.name, resource, scope.tag, urlencode(parameters, quote_via=quote, errors="replace"))
