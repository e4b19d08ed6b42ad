"""The commands that Deployments run."""

import importlib
import os
import sys
from collections.abc import Callable, Coroutine
from functools import partial
from pathlib import Path
from traceback import walk_tb
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

from nsgate.cli.flags import Kubeconfig
from nsgate.core.base.errors import Problem, quote
from nsgate.core.model import install
from nsgate.core.runtime.options import Options, parse_address

if TYPE_CHECKING:
    from nsgate.controller import Controller
    from nsgate.core.runtime.process import Process

Namespace = Annotated[
    str | None,
    Option(
        "--namespace",
        "-n",
        envvar="NSGATE_NAMESPACE",
        help="The namespace of nsgate itself. Default: the pod's, else the context's, else default.",
    ),
]
ConfigMap = Annotated[str, Option(envvar="NSGATE_CONFIGMAP", help="The ConfigMap that holds the config.")]
HealthAddress = Annotated[
    str | None,
    Option(envvar="NSGATE_HEALTH_ADDRESS", metavar="HOST:PORT", help="Serve /healthz, /readyz and /metrics."),
]
LogLevel = Annotated[
    str | None, Option(envvar="NSGATE_LOG_LEVEL", help="debug, info, warning or error. Beats the config.")
]
LogFormat = Annotated[str | None, Option(envvar="NSGATE_LOG_FORMAT", help="plain or json. Beats the config.")]
CertDir = Annotated[
    Path | None,
    Option(envvar="NSGATE_CERT_DIR", metavar="DIR", help="Serve tls.crt and tls.key from here, not the Secret."),
]
Workers = Annotated[int | None, Option(envvar="NSGATE_WORKERS", help="Beats the config.")]
Address = Annotated[
    str, Option(envvar="NSGATE_ADDRESS", metavar="HOST:PORT", help="Serve TLS here. No host means every interface.")
]
_LOOPBACK = f"127.0.0.1:{install.TLS_PORT}"


def _run(context: Context, main: Callable[["Process"], Coroutine[Any, Any, None]]) -> None:
    from nsgate.core.runtime import process

    process.run(process.serve(str(context.info_name), Options.resolve(**context.params), main))


def webhook(
    context: Context,
    kubeconfig: Kubeconfig = None,
    namespace: Namespace = None,
    configmap: ConfigMap = install.CONFIG_MAP,
    health_address: HealthAddress = None,
    log_level: LogLevel = None,
    log_format: LogFormat = None,
    address: Address = _LOOPBACK,
    cert_dir: CertDir = None,
    record: Annotated[
        Path | None, Option(envvar="NSGATE_RECORD", metavar="DIR", help="Save reviews here, for replay.")
    ] = None,
) -> None:
    """Tag objects as they are written, and refuse what stays wrong."""
    from nsgate.webhook.server import main

    parse_address(address, "--address")
    _run(context, partial(main, address=address, cert_dir=cert_dir, record=record))


def proxy(
    context: Context,
    kubeconfig: Kubeconfig = None,
    namespace: Namespace = None,
    configmap: ConfigMap = install.CONFIG_MAP,
    health_address: HealthAddress = None,
    log_level: LogLevel = None,
    log_format: LogFormat = None,
    address: Address = _LOOPBACK,
    cert_dir: CertDir = None,
) -> None:
    """Show an unmodified operator only its scope."""
    from nsgate.proxy.server import main

    parse_address(address, "--address")
    _run(context, partial(main, address=address, cert_dir=cert_dir))


def keeper(
    context: Context,
    kubeconfig: Kubeconfig = None,
    namespace: Namespace = None,
    configmap: ConfigMap = install.CONFIG_MAP,
    health_address: HealthAddress = None,
    log_level: LogLevel = None,
    log_format: LogFormat = None,
    workers: Workers = None,
    external_certificates: Annotated[
        bool,
        Option(
            "--external-certificates",
            envvar="NSGATE_EXTERNAL_CERTIFICATES",
            help="Leave the Secret and caBundle alone.",
        ),
    ] = False,
) -> None:
    """Keep stored tags, grants and certificates right."""
    from nsgate.keeper.main import main

    _run(context, partial(main, external_certificates=external_certificates))


def controller(
    context: Context,
    kubeconfig: Kubeconfig = None,
    namespace: Namespace = None,
    configmap: ConfigMap = install.CONFIG_MAP,
    health_address: HealthAddress = None,
    log_level: LogLevel = None,
    log_format: LogFormat = None,
    workers: Workers = None,
    handlers: Annotated[
        str | None,
        Option(envvar="NSGATE_HANDLERS", metavar="MODULE[:NAME]", help="The module or file with your Controller."),
    ] = None,
    scope: Annotated[
        str | None, Option(envvar="NSGATE_SCOPE", help="Without --handlers: print the calls of this scope only.")
    ] = None,
    lease: Annotated[
        str | None, Option(envvar="NSGATE_LEASE", help="Default: nsgate-controller, or nsgate-controller-SCOPE.")
    ] = None,
    watch_namespace: Annotated[
        str | None,
        Option(metavar="A,B", help="Replace the live lists, for this process only. Or NSGATE_WATCH_NAMESPACE."),
    ] = None,
    namespaced: Annotated[
        bool, Option("--namespaced", envvar="NSGATE_NAMESPACED", help="For an install from manifests --namespaced.")
    ] = False,
    allow_exec: Annotated[
        list[str] | None,
        Option(envvar="NSGATE_ALLOW_EXEC", metavar="COMMAND", help="Let clusters' Secrets run this for a token."),
    ] = None,
) -> None:
    """Call handlers for the objects in scope. Without handlers, print each call as JSON."""
    from nsgate.controller import Controller

    if handlers and scope:
        raise Problem("--scope goes without --handlers; in the module, write Controller(scope=...)")
    options = {name: value for name, value in context.params.items() if name not in ("handlers", "scope")}
    (_import_controller(handlers) if handlers else Controller(scope)).run(**options)


def decorator(
    context: Context,
    kubeconfig: Kubeconfig = None,
    namespace: Namespace = None,
    configmap: ConfigMap = install.CONFIG_MAP,
    health_address: HealthAddress = None,
    log_level: LogLevel = None,
    log_format: LogFormat = None,
    workers: Workers = None,
    hooks: Annotated[
        str | None, Option(envvar="NSGATE_HOOKS", metavar="MODULE", help="The module or file with Python hooks.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", envvar="NSGATE_DRY_RUN", help="Call the hooks once, print the diff, and exit.")
    ] = False,
) -> None:
    """Give each member namespace the resources that a sync hook asks for."""
    from nsgate.decorator import main

    module = _import(hooks, "--hooks") if hooks else None
    _run(context, partial(main.preview if dry_run else main.serve, module=module))


def _import(name: str, flag: str) -> ModuleType:
    folder = os.getcwd()
    if name.endswith(".py"):
        folder, name = str(Path(name).absolute().parent), Path(name).stem
    sys.path.insert(0, folder)
    try:
        if not all(part and "/" not in part for part in name.split(".")):
            raise ModuleNotFoundError(name=name)
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # the module is there, and lacks something of its own
        raise Problem(f"{flag}: no module {quote(name)} in {folder} or on the Python path") from None
    except (TypeError, ValueError) as error:
        modules = [(frame.f_globals.get("__name__", ""), frame, line) for frame, line in walk_tb(error.__traceback__)]
        if not modules[-1][0].startswith("nsgate."):
            raise
        # nsgate has refused something in the module, such as a handler. Its line says more than a traceback.
        _, frame, line = next(each for each in reversed(modules) if not each[0].startswith("nsgate."))
        raise Problem(f"{frame.f_code.co_filename}:{line}: {error}") from None


def _import_controller(reference: str) -> "Controller":
    from nsgate.controller import Controller

    name, _, attribute = reference.partition(":")
    module = _import(name, "--handlers")
    found = {key: value for key, value in vars(module).items() if isinstance(value, Controller)}
    if attribute in found:
        return found[attribute]
    if attribute or not found:
        raise Problem(f"--handlers: {quote(name)} has no Controller {quote(attribute) if attribute else 'at its top'}")
    if len(set(found.values())) > 1:
        raise Problem(f"--handlers: {quote(name)} has several Controllers; choose one, as in {name}:{min(found)}")
    return found.popitem()[1]


COMMANDS: list[Any] = [webhook, keeper, controller, proxy, decorator]
