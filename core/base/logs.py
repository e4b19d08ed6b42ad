"""Log lines on stderr."""

import json
import logging
import re
import time
from collections.abc import Hashable
from contextvars import ContextVar

CLUSTER: ContextVar[str | None] = ContextVar("cluster", default=None)  # the remote one that a task works on
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def printable(text: str) -> str:
    """Text from outside cannot start a line of its own or steer a terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


class LogOnce:
    """Logs a message about a subject only if it is not the last one about that subject."""

    def __init__(self) -> None:
        self.last: dict[Hashable, str] = {}

    def say(self, message: str, subject: Hashable = None, level: int = logging.WARNING) -> bool:
        if is_new := self.last.get(subject) != message:
            self.last[subject] = message
            logging.getLogger("nsgate").log(level, "%s", message)
        return is_new

    def forget(self, subject: Hashable = None) -> bool:
        """Says whether anything had been said."""
        return self.last.pop(subject, None) is not None


class _Plain(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        when = _when(record)
        where = f"cluster {name}: " if (name := CLUSTER.get()) else ""
        return f"{when} {record.levelname.lower():7} {printable(where + record.message)}"

    def formatException(self, ei: "logging._SysExcInfoType") -> str:
        return "\n".join(f"    {printable(line)}" for line in super().formatException(ei).split("\n"))


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": _when(record), "level": record.levelname.lower(), "message": record.getMessage()}
        trace = record.exc_info and self.formatException(record.exc_info)
        return json.dumps(line | {key: value for key, value in (("cluster", CLUSTER.get()), ("trace", trace)) if value})


def _when(record: logging.LogRecord) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))


_handler = logging.StreamHandler()


def set_format(name: str) -> None:
    _handler.setFormatter(_Json() if name == "json" else _Plain())


def log_to_stderr() -> None:
    """Leaves logging alone if the program has set it up. Libraries log warnings only: they may log bodies."""
    logging.basicConfig(handlers=[_handler], level=logging.WARNING)
