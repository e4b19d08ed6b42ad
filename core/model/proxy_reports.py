"""The format of the ConfigMap nsgate-fence, in which each proxy keeps a report under a key of its own.

An operator's watches and its writes may pass through different proxies. A proxy refuses writes in a namespace that the
operator has seen only in part (the fence), and learns from the reports what the others have shown the operator.
`nsgate status` reads them too, for the activity and troubles of each operator's ServiceAccount (viewer).
"""

from typing import Literal, NamedTuple

import msgspec

from nsgate.core.model.compressed import compress, decompress

TroubleType = Literal[
    "fenced",  # the fence has been refusing the viewer's writes for long
    "unreadable",  # the proxy cannot read a resource in a namespace
    "unrepeated",  # the viewer has not retried a write that the fence refused
    "stranded",  # a namespace has left with objects that must not vanish, and the viewer gets no more events from it
]


class ClientId(NamedTuple):
    """One Pod of a viewer. `pod` is the Pod's uid.

    All of a viewer's callers whose token names no Pod count as one client, whose `pod` is "".
    """

    scope: str
    username: str
    pod: str

    @classmethod
    def parse(cls, text: str) -> "ClientId":
        """Reads the text that `str` makes of a ClientId. Raises ValueError for any other text."""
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
    """The text by which reports name one viewer of one scope."""
    return f"{scope} {username}"


def resource_of(watch_key: str) -> str:
    """The resource in a watch's key, which is the resource, a space, and a hash of the watch's selectors."""
    return watch_key.partition(" ")[0]


class PodWatches(msgspec.Struct):
    """The watches of one operator Pod on one proxy."""

    # By the watch's key: None if the watch is open, or else the seconds that the Pod may take to open it again.
    watches: dict[str, float | None]
    synced: list[str] = msgspec.field(name="whole")  # the namespaces that all these watches have delivered
    hanging: list[str] = []  # the keys of the watches that were open on a proxy that fell silent

    @property
    def open(self) -> list[str]:
        return [key for key, seconds in self.watches.items() if seconds is None]


class ResumePoint(msgspec.Struct):
    """Where one merged watch ended when its proxy stopped. Another proxy can go on from there, with no new list."""

    key: str  # the watch's key
    version: str  # the last resourceVersion that the client was sent, from which it will ask to resume
    highest: int  # the highest resourceVersion that the client was sent
    cursors: dict[str, tuple[str, int | None]]  # by namespace: the version that the client has, and its object count
    stranded: list[str]  # the namespaces that have left with objects that must not vanish
    unsent_writes: dict[str, int] = {}  # by namespace: the version of the Pod's own write whose event is still to come


class Activity(msgspec.Struct):
    """What one viewer has asked of one proxy lately."""

    seen: float = 0  # when the viewer's last request came, in seconds since 1970
    refused: dict[str, float] = {}  # the requests that got a 403, each with the time of the latest 403


class Trouble(msgspec.Struct):
    """A lasting problem of one viewer, which `nsgate status` reports."""

    viewer: str  # a `viewer_key`
    type: TroubleType
    detail: str


class ProxyReport(msgspec.Struct):
    """All that one proxy reports. Operator Pods are named by the text of their `ClientId`."""

    at: float  # when it was written, in seconds since 1970
    viewers: dict[str, PodWatches]  # by operator Pod
    stopped: bool = False  # the proxy has shut down, and this is its last report
    activity: dict[str, Activity] = {}  # by `viewer_key`
    callers: list[str] = []  # the operator Pods that this proxy has heard from lately
    lifted: dict[str, dict[str, float]] = {}  # by Pod and namespace: when a fence that had refused a write was lifted
    troubles: list[Trouble] = []
    resume_points: dict[str, list[ResumePoint]] = {}  # by operator Pod; only a stopped proxy reports these

    def encode(self) -> str:
        return compress(self)

    @classmethod
    def decode(cls, text: str) -> "ProxyReport | None":
        """Returns None for a report that is corrupt."""
        report = decompress(text, cls)
        if report is None:
            return None
        try:
            for name in (*report.viewers, *report.callers, *report.lifted, *report.resume_points):
                ClientId.parse(name)
        except ValueError:
            return None
        return report
