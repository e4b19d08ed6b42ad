"""The commands that Deployments run."""

import importlib
import os
import sys
from collections.abc import Callable, Coroutine
from functools import partial
from inspect import Parameter, Signature
from pathlib import Path
from traceback import walk_tb
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from nsgate.core.base.errors import Problem, quote
from nsgate.core.runtime.options import (
    ControllerOptions,
    DecoratorOptions,
    KeeperOptions,
    Options,
    ProxyOptions,
    WebhookOptions,
    flag_of,
)

if TYPE_CHECKING:
    from nsgate.controller import Controller
    from nsgate.core.runtime.process import Process


def _with_flags(start: Callable[[Any], None]) -> Callable[..., None]:
    """A command with one flag for each field of the options that `start` takes."""
    model: type[Options] = start.__annotations__["options"]

    def command(**given: Any) -> None:
        start(model.resolve(**given))

    flags = []
    for name, field in model.model_fields.items():
        kind = {bool: bool, tuple: list[str]}.get(type(field.default), str)
        default = f" Default: {field.default}." if field.default else ""
        names = [flag_of(name), *(["-n"] if name == "namespace" else [])]
        option = Option(
            *names, metavar=field.title or None, help=f"{field.description}{default} Or NSGATE_{name.upper()}."
        )
        flags.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]))
    vars(command)["__signature__"] = Signature(flags)
    command.__name__, command.__doc__ = start.__name__, start.__doc__
    return command


def _run(name: str, options: Options, main: Callable[["Process"], Coroutine[Any, Any, None]]) -> None:
    from nsgate.core.runtime import process

    process.run(process.serve(name, options, main))


@_with_flags
def webhook(options: WebhookOptions) -> None:
    """Tag objects as they are written, and refuse what stays wrong."""
    from nsgate.webhook.server import main

    _run("webhook", options, partial(main, address=options.address, cert_dir=options.cert_dir, record=options.record))


@_with_flags
def proxy(options: ProxyOptions) -> None:
    """Show an unmodified operator only its scope."""
    from nsgate.proxy.server import main

    _run("proxy", options, partial(main, options=options))


@_with_flags
def keeper(options: KeeperOptions) -> None:
    """Keep stored tags, grants and certificates right."""
    from nsgate.keeper.main import main

    _run("keeper", options, partial(main, external_certificates=options.external_certificates))


@_with_flags
def controller(options: ControllerOptions) -> None:
    """Call handlers for the objects in scope. Without handlers, print each call as JSON."""
    from nsgate.controller import Controller

    if options.handlers and options.scope:
        raise Problem("--scope goes without --handlers; in the module, write Controller(scope=...)")
    chosen = _import_controller(options.handlers) if options.handlers else Controller(options.scope)
    chosen.run(**options.model_dump(exclude={"handlers", "scope"}))


@_with_flags
def decorator(options: DecoratorOptions) -> None:
    """Give each member namespace the resources that a sync hook asks for."""
    from nsgate.decorator import main

    module = _import(options.hooks, "--hooks") if options.hooks else None
    _run("decorator", options, partial(main.preview if options.dry_run else main.serve, module=module))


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
