"""Which headers of a request or a reply pass through the proxy."""

from collections.abc import Mapping

from multidict import CIMultiDict

_HOP_BY_HOP = frozenset(
    {"connection", "expect", "host", "keep-alive", "proxy-authorization", "te", "trailer", "transfer-encoding"}
)


def end_to_end(headers: Mapping[str, str]) -> CIMultiDict[str]:
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in _HOP_BY_HOP)
