"""What every process is told at start, by flag or by NSGATE_* variable."""

import os
from dataclasses import dataclass, fields
from typing import Any, get_args

from nsgate.core.base.errors import Problem, quote
from nsgate.core.kube.selector import SUBDOMAIN
from nsgate.core.model import install
from nsgate.core.model.config import MAX_WORKERS, LogFormat, LogLevel
from nsgate.core.model.names import DNS_LABEL


@dataclass(frozen=True)
class Options:
    kubeconfig: str | None = None
    namespace: str | None = None
    configmap: str = install.CONFIG_MAP
    health_address: str | None = None
    log_level: str | None = None
    log_format: str | None = None
    workers: int | None = None

    @classmethod
    def resolve(cls, **given: Any) -> "Options":
        """Takes each option that is None or absent from its variable, and checks them all."""
        values: dict[str, Any] = {field.name: given.get(field.name) or variable(field.name) for field in fields(cls)}
        workers = values["workers"] if given.get("workers") is None else given["workers"]
        if workers is not None:
            if not (str(workers).isdecimal() and 1 <= int(workers) <= MAX_WORKERS):
                raise Problem(f"--workers: {quote(workers)} is not a number from 1 to {MAX_WORKERS}")
            values["workers"] = int(workers)
        options = cls(**{name: value for name, value in values.items() if value is not None})
        if options.log_level not in (None, *get_args(LogLevel)):
            raise Problem(f"--log-level: {quote(options.log_level)} is not debug, info, warning or error")
        if options.log_format not in (None, *get_args(LogFormat)):
            raise Problem(f"--log-format: {quote(options.log_format)} is not plain or json")
        if options.namespace:
            check_namespace(options.namespace)
        check_name(options.configmap, "--configmap")
        return options


def variable(option: str, *, keep_empty: bool = False) -> str | None:
    value = os.environ.get(f"NSGATE_{option.upper()}")
    return value if value or keep_empty else None


def check_namespace(name: str, flag: str = "--namespace") -> str:
    if not DNS_LABEL.fullmatch(name):
        raise Problem(f'{flag}: {quote(name)} is not a namespace: use lower-case letters, digits and "-"')
    return name


def check_name(name: str, flag: str) -> str:
    if not SUBDOMAIN.fullmatch(name):
        raise Problem(f'{flag}: {quote(name)} is not a name: use lower-case letters, digits, "-" and "."')
    return name


def parse_address(text: str, flag: str) -> tuple[str | None, int]:
    """HOST:PORT. An empty host means every interface."""
    host, colon, port = text.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 65536):
        raise Problem(f"{flag}: {quote(text)} is not HOST:PORT, such as 127.0.0.1:8080")
    return host.strip("[]") or None, int(port)
