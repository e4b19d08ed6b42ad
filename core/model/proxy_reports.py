"""What each proxy keeps in the ConfigMap nsgate-fence: for the other proxies' fences, and for `nsgate status`."""

import base64
from typing import Literal, NamedTuple

import msgspec
import zstandard

_MAX_BYTES = 64 << 20

TroubleType = Literal["fenced", "unreadable", "unrepeated", "stranded"]


class ClientId(NamedTuple):
    """One Pod of a viewer, by its uid. All callers of a viewer whose token names no Pod count as one, with ""."""

    scope: str
    username: str
    pod: str

    @classmethod
    def parse(cls, text: str) -> "ClientId":
        """Raises ValueError for text that `str` did not make."""
        scope, username, pod = text.split(" ")
        if username.count(":") != 3:
            raise ValueError(f"{username} is no ServiceAccount")
        return cls(scope, username, pod)

    @property
    def viewer(self) -> str:
        return viewer_key(self.scope, self.username)

    def __str__(self) -> str:
        return f"{self.viewer} {self.pod}"


def viewer_key(scope: str, username: str) -> str:
    return f"{scope} {username}"


def resource_of(watch_key: str) -> str:
    """A watch's key is its resource, a space, and a hash of its selectors."""
    return watch_key.partition(" ")[0]


class PodWatches(msgspec.Struct):
    """The watches that one proxy has of one operator Pod."""

    watches: dict[str, float | None]  # by key: None for one that is open, else the seconds that it may take to return
    synced: list[str] = msgspec.field(name="whole")  # the namespaces that none of them lacks
    hanging: list[str] = []  # the keys of those that were open on a proxy that fell silent

    @property
    def open(self) -> list[str]:
        return [key for key, seconds in self.watches.items() if seconds is None]


class Activity(msgspec.Struct):
    seen: float = 0  # when the viewer's last request came
    refused: dict[str, float] = {}  # the requests that got a 403, and when each last did


class Trouble(msgspec.Struct):
    viewer: str  # a `viewer_key`
    type: TroubleType
    detail: str


class ProxyReport(msgspec.Struct):
    """Operator Pods are named by the text of their `ClientId`."""

    at: float
    viewers: dict[str, PodWatches]
    stopped: bool = False
    activity: dict[str, Activity] = {}  # by `viewer_key`
    callers: list[str] = []  # the Pods that are in touch with this proxy
    lifted: dict[str, dict[str, float]] = {}  # for each Pod, when fences that had refused a write lifted lately
    troubles: list[Trouble] = []

    def encode(self) -> str:
        return base64.b64encode(zstandard.compress(msgspec.json.encode(self))).decode()

    @classmethod
    def decode(cls, text: str) -> "ProxyReport | None":
        """None for one that is corrupt."""
        try:
            report = msgspec.json.decode(zstandard.decompress(base64.b64decode(text), _MAX_BYTES), type=cls)
            for name in (*report.viewers, *report.callers, *report.lifted):
                ClientId.parse(name)
        except (ValueError, zstandard.ZstdError, msgspec.DecodeError):
            return None
        return report
