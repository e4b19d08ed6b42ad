"""What each proxy replica keeps in the ConfigMap nsgate-fence: for the others' fences, and for `nsgate status`."""

import base64

import msgspec
import zstandard

_MAX_BYTES = 64 << 20


class Viewed(msgspec.Struct):
    watches: dict[str, float | None]  # None for one that is open, else the seconds for which it is still expected
    whole: list[str]


class Activity(msgspec.Struct):
    seen: float = 0  # when its last request came, unless it watches
    refused: dict[str, float] = {}  # and when last


class Report(msgspec.Struct):
    at: float
    viewers: dict[str, Viewed]  # by "SCOPE USERNAME POD"
    stopped: bool = False
    activity: dict[str, Activity] = {}  # by "SCOPE USERNAME"

    def encode(self) -> str:
        return base64.b64encode(zstandard.compress(msgspec.json.encode(self))).decode()

    @classmethod
    def decode(cls, text: str) -> "Report | None":
        """None for one that is corrupt."""
        try:
            report = msgspec.json.decode(zstandard.decompress(base64.b64decode(text), _MAX_BYTES), type=cls)
        except (ValueError, zstandard.ZstdError, msgspec.DecodeError):
            return None
        return report if all(name.count(" ") == 2 and name.count(":") == 3 for name in report.viewers) else None
