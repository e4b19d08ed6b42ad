"""The options that each process is started with.

Every field of these models is a command-line flag, which `nsgate.cli` makes from the field, and also an NSGATE_*
environment variable. A field's description is the flag's help text.
"""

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
    """Returns the value of a flag if it can be a namespace's name, and raises Problem otherwise."""
    if not DNS_LABEL.fullmatch(name):
        raise Problem(f'{flag}: {quote(name)} is not a namespace: use lower-case letters, digits and "-"')
    return name


def check_name(name: str, flag: str) -> str:
    """Returns the value of a flag if it can be an object's name, and raises Problem otherwise."""
    if not SUBDOMAIN.fullmatch(name):
        raise Problem(f'{flag}: {quote(name)} is not a name: use lower-case letters, digits, "-" and "."')
    return name


def parse_address(text: str, flag: str) -> tuple[str | None, int]:
    """Splits HOST:PORT. An empty host becomes None, which means every interface."""
    host, colon, port = text.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 65536):
        raise Problem(f"{flag}: {quote(text)} is not HOST:PORT, such as 127.0.0.1:8080")
    return host.strip("[]") or None, int(port)


def flag_of(field: str) -> str:
    return "--" + field.replace("_", "-")


def _flag(metavar: str, help_text: str, default: Any = None, **limits: Any) -> Any:
    """A field that is a flag. `metavar` stands for the flag's value in the help, and is "" for a switch."""
    return Field(default, title=metavar, description=help_text, **limits)


def _checked(check: Callable[[str, str], object]) -> AfterValidator:
    """Makes a validator from a function that takes a value and its flag's name, and raises Problem for a bad value."""

    def validate(text: str, info: ValidationInfo) -> str:
        check(text, flag_of(str(info.field_name)))
        return text

    return AfterValidator(validate)


def _split_words(given: Any) -> Any:
    """Splits an environment variable's value at spaces. A repeated flag arrives as several values already."""
    return given.split() if isinstance(given, str) else given


def _is_given(option: str, value: Any) -> bool:
    """Whether an option has a value. Only --watch-namespace may be empty, which means no namespace."""
    if option == "watch_namespace" and value == "":
        return True
    return value not in (None, "", [])


_Name = Annotated[str, _checked(check_name)]
_Namespace = Annotated[str, _checked(check_namespace)]
_Address = Annotated[str, _checked(parse_address)]
_Words = Annotated[tuple[str, ...], BeforeValidator(_split_words)]


class Options(BaseModel):
    """The options that every process takes."""

    kubeconfig: str | None = _flag(
        "FILE", "The kubeconfig to connect with. Default: KUBECONFIG, else the Pod's account, else ~/.kube/config."
    )
    namespace: _Namespace | None = _flag(
        "NAME", "The namespace of nsgate itself. Default: the Pod's, else the context's, else default."
    )
    configmap: _Name = _flag("NAME", "The ConfigMap that holds the config.", install.CONFIG_MAP)
    health_address: _Address | None = _flag(
        "HOST:PORT", "Serve /healthz, /readyz and /metrics at this address. Without it, they are not served."
    )
    log_level: LogLevel | None = _flag(
        "LEVEL", "Log at this level, whatever the config says: debug, info, warning or error."
    )
    log_format: LogFormat | None = _flag("FORMAT", "Log in this format, whatever the config says: plain or json.")

    @classmethod
    def resolve(cls, **given: Any) -> Self:
        """Makes the options from those that are `given`, and takes the others from their NSGATE_* variables."""
        values = {}
        for name in cls.model_fields:
            variable = os.environ.get(f"NSGATE_{name.upper()}")
            if _is_given(name, given.get(name)):
                values[name] = given[name]
            elif _is_given(name, variable):
                values[name] = variable
        try:
            return cls(**values)
        except ValidationError as error:
            first = error.errors()[0]
            flag = flag_of(str(first["loc"][0]))
            complaint = first["msg"].removeprefix("Input")  # of pydantic's "Input should be ..."
            raise Problem(f"{flag}: {quote(first['input'])}{complaint}") from None


class ServerOptions(Options):
    """The options of the processes that serve HTTPS."""

    address: _Address = _flag(
        "HOST:PORT", "Serve HTTPS at this address. No host means every interface.", f"127.0.0.1:{install.TLS_PORT}"
    )
    cert_dir: Path | None = _flag(
        "DIR", f"Take tls.crt and tls.key from this folder, and not from the Secret {install.TLS_SECRET}."
    )


class WebhookOptions(ServerOptions):
    record: Path | None = _flag("DIR", "Save each admission review in this folder, for `nsgate replay`.")


class ProxyOptions(ServerOptions):
    max_merged_watches: int = _flag(
        "N",
        "The most watches that the proxy opens for one operator Pod: one for each namespace and merged watch.",
        10_000,
        ge=1,
    )


class WorkerOptions(Options):
    """The options of the processes that work through a queue."""

    workers: int | None = _flag(
        "N", "Do this many pieces of work at once, whatever the config's settings.workers says.", ge=1, le=MAX_WORKERS
    )


class KeeperOptions(WorkerOptions):
    external_certificates: bool = _flag(
        "", "Issue no certificate and set no caBundle, because something else does.", False
    )


class DecoratorOptions(WorkerOptions):
    hooks: str | None = _flag("MODULE", "The module or file that holds the Python hooks.")
    dry_run: bool = _flag("", "Call the hooks once, print what they would change, write nothing, and exit.", False)


class ControllerOptions(WorkerOptions):
    handlers: str | None = _flag(
        "MODULE[:NAME]", "The module or file that holds your Controller. Without it, the calls are only printed."
    )
    name: str | None = _flag("NAME", "Run as this entry of the config's controllers, with its scope and its Lease.")
    scope: str | None = _flag("NAME", "Without --handlers, print only the calls of this scope.")
    lease: _Name | None = _flag(
        "NAME", "The Lease for electing a leader. Default: nsgate-controller, or nsgate-controller-SCOPE."
    )
    watch_namespace: str | None = _flag(
        "A,B", "Use these namespaces in place of every scope's live list, in this process only."
    )
    namespaced: bool = _flag(
        "", "Need no cluster-wide rights, as in an install from `nsgate manifests --namespaced`.", False
    )
    allow_exec: _Words = _flag(
        "COMMAND", "Let the kubeconfig in a cluster's Secret run this command to get a token. May be repeated.", ()
    )
