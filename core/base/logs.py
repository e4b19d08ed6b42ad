"""How every process logs: one line for each message on stderr, as plain text or as JSON."""

import json
import logging
import re
import time
from collections.abc import Hashable
from contextvars import ContextVar

# The remote cluster that the current task works on. Each log line of that task names the cluster.
CLUSTER: ContextVar[str | None] = ContextVar("cluster", default=None)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_handler = logging.StreamHandler()


def log_to_stderr() -> None:
    """Sets logging up, unless the program has done so. Libraries log only warnings, as they may log request bodies."""
    logging.basicConfig(handlers=[_handler], level=logging.WARNING)


def set_format(name: str) -> None:
    """Switches the log lines to "json" or to "plain"."""
    _handler.setFormatter(_JsonFormatter() if name == "json" else _PlainFormatter())


def printable(text: str) -> str:
    """Escapes control characters, so that text from outside cannot start a line of its own or steer a terminal."""
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


class LogOnce:
    """Keeps a retry loop from repeating itself in the log. It remembers the last message about each subject."""

    def __init__(self) -> None:
        self.last: dict[Hashable, str] = {}

    def say(self, message: str, subject: Hashable = None, level: int = logging.WARNING) -> bool:
        """Logs the message unless it was also the last about this subject. Returns whether the message was logged."""
        if self.last.get(subject) == message:
            return False
        self.last[subject] = message
        logging.getLogger("nsgate").log(level, "%s", message)
        return True

    def forget(self, subject: Hashable = None) -> bool:
        """Lets the next message about the subject through. Returns whether there was a message to forget."""
        return self.last.pop(subject, None) is not None


class _PlainFormatter(logging.Formatter):
    """Writes the time, the level and the message. A traceback follows on indented lines."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        cluster = CLUSTER.get()
        message = f"cluster {cluster}: {record.message}" if cluster else record.message
        return f"{_time_of(record)} {record.levelname.lower():7} {printable(message)}"

    def formatException(self, ei: "logging._SysExcInfoType") -> str:
        lines = super().formatException(ei).split("\n")
        return "\n".join(f"    {printable(line)}" for line in lines)


class _JsonFormatter(logging.Formatter):
    """Writes one JSON object for each message."""

    def format(self, record: logging.LogRecord) -> str:
        line = {"time": _time_of(record), "level": record.levelname.lower(), "message": record.getMessage()}
        cluster = CLUSTER.get()
        if cluster:
            line["cluster"] = cluster
        if record.exc_info:
            line["trace"] = self.formatException(record.exc_info)
        return json.dumps(line)


def _time_of(record: logging.LogRecord) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))
