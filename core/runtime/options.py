"""What each process is told at start. Every field is a flag, and an NSGATE_* variable behind it."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError, ValidationInfo

from nsgate.core.base.errors import Problem, quote
from nsgate.core.kube.selector import SUBDOMAIN
from nsgate.core.model import install
from nsgate.core.model.config import MAX_WORKERS, LogFormat, LogLevel
from nsgate.core.model.names import DNS_LABEL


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


def _flag(metavar: str, text: str, default: Any = None, **limits: Any) -> Any:
    return Field(default, title=metavar, description=text, **limits)


def _checked(check: Callable[[str, str], object]) -> AfterValidator:
    def validate(text: str, info: ValidationInfo) -> str:
        check(text, flag_of(str(info.field_name)))
        return text

    return AfterValidator(validate)


def flag_of(field: str) -> str:
    return "--" + field.replace("_", "-")


_Name = Annotated[str, _checked(check_name)]
_Address = Annotated[str, _checked(parse_address)]
_Words = Annotated[tuple[str, ...], BeforeValidator(lambda given: given.split() if isinstance(given, str) else given)]


class Options(BaseModel):
    kubeconfig: str | None = _flag("FILE", "Default: KUBECONFIG, the pod's account, ~/.kube/config.")
    namespace: Annotated[str, _checked(check_namespace)] | None = _flag(
        "NAME", "The namespace of nsgate itself. Default: the pod's, else the context's, else default."
    )
    configmap: _Name = _flag("NAME", "The ConfigMap that holds the config.", install.CONFIG_MAP)
    health_address: _Address | None = _flag("HOST:PORT", "Serve /healthz, /readyz and /metrics.")
    log_level: LogLevel | None = _flag("LEVEL", "debug, info, warning or error. Beats the config.")
    log_format: LogFormat | None = _flag("FORMAT", "plain or json. Beats the config.")

    @classmethod
    def resolve(cls, **given: Any) -> Self:
        """Takes each option that is not given from its variable. Empty is not given, except as a list of namespaces."""
        values = {}
        for name in cls.model_fields:
            for value in (os.environ.get(f"NSGATE_{name.upper()}"), given.get(name)):
                if value not in (None, "", []) or (name, value) == ("watch_namespace", ""):
                    values[name] = value
        try:
            return cls(**values)
        except ValidationError as error:
            first = error.errors()[0]
            raise Problem(
                f"{flag_of(str(first['loc'][0]))}: {quote(first['input'])}{first['msg'].removeprefix('Input')}"
            ) from None


class ServerOptions(Options):
    address: _Address = _flag(
        "HOST:PORT", "Serve TLS here. No host means every interface.", f"127.0.0.1:{install.TLS_PORT}"
    )
    cert_dir: Path | None = _flag("DIR", "Serve tls.crt and tls.key from here, not the Secret.")


class WebhookOptions(ServerOptions):
    record: Path | None = _flag("DIR", "Save reviews here, for replay.")


class ProxyOptions(ServerOptions):
    max_merged_watches: int = _flag("N", "For one viewer: namespaces times merged kinds.", 10_000, ge=1)


class WorkerOptions(Options):
    workers: int | None = _flag("N", "Beats the config.", ge=1, le=MAX_WORKERS)


class KeeperOptions(WorkerOptions):
    external_certificates: bool = _flag("", "Leave the Secret and caBundle alone.", False)


class DecoratorOptions(WorkerOptions):
    hooks: str | None = _flag("MODULE", "The module or file with Python hooks.")
    dry_run: bool = _flag("", "Call the hooks once, print the diff, and exit.", False)


class ControllerOptions(WorkerOptions):
    handlers: str | None = _flag("MODULE[:NAME]", "The module or file with your Controller.")
    name: str | None = _flag("NAME", "Its entry under the config's controllers, which gives its scope and Lease.")
    scope: str | None = _flag("NAME", "Without --handlers: print the calls of this scope only.")
    lease: _Name | None = _flag("NAME", "Default: nsgate-controller, or nsgate-controller-SCOPE.")
    watch_namespace: str | None = _flag("A,B", "Replace the live lists, for this process only.")
    namespaced: bool = _flag("", "For an install from manifests --namespaced.", False)
    allow_exec: _Words = _flag("COMMAND", "Let clusters' Secrets run this for a token. May be repeated.", ())
