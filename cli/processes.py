"""The commands that start nsgate's five processes. The Deployments from `nsgate manifests` run these.

A process's flags are the fields of its class in `core.runtime.options`, which also holds their help.
"""

import importlib
import os
from collections.abc import Callable, Coroutine
from functools import partial
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Annotated, Any

from pydantic.fields import FieldInfo
from typer import Option

from nsgate.cli.user_code import import_controller, import_module
from nsgate.core.base.errors import Problem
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
    from nsgate.core.runtime.process import Process

# A flag's type, by the type of its field's default. Any other flag is text, which the Options class then checks.
_VALUE_TYPES: dict[type, Any] = {bool: bool, tuple: list[str]}


def _with_flags(start: Callable[[Any], None]) -> Callable[..., None]:
    """Turns a function that takes an Options object into a command with one flag for each of that object's fields."""
    options_class: type[Options] = start.__annotations__["options"]

    def command(**given: Any) -> None:
        start(options_class.resolve(**given))

    # typer reads a command's flags from its signature.
    flags = [_flag_for(name, field) for name, field in options_class.model_fields.items()]
    vars(command)["__signature__"] = Signature(flags)
    command.__name__ = start.__name__
    command.__doc__ = start.__doc__
    return command


def _flag_for(name: str, field: FieldInfo) -> Parameter:
    """Returns the parameter from which typer makes the flag for one field of an Options class.

    The flag defaults to None. `Options.resolve` then takes the environment variable, or else the field's default.
    """
    flag_names = [flag_of(name)]
    if name == "namespace":
        flag_names.append("-n")
    default = f" Default: {field.default}." if field.default else ""
    text = f"{field.description}{default} Or set NSGATE_{name.upper()}."
    option = Option(*flag_names, metavar=field.title or None, help=text)
    value_type = _VALUE_TYPES.get(type(field.default), str)
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[value_type | None, option])


def _import_aiohttp_without_system_cas() -> None:
    """Imports aiohttp while the system's CAs are hidden from it, which saves 2 MiB.

    aiohttp loads those CAs when it is imported, for connections that have no TLS settings of their own. Call this only
    in a process that runs no user's code and calls nothing but the API server.
    """
    before = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    importlib.import_module("aiohttp")
    if before is None:
        del os.environ["SSL_CERT_FILE"]
    else:
        os.environ["SSL_CERT_FILE"] = before


def _run(name: str, options: Options, main: Callable[["Process"], Coroutine[Any, Any, None]]) -> None:
    from nsgate.core.runtime import process

    process.run(process.serve(name, options, main))


@_with_flags
def webhook(options: WebhookOptions) -> None:
    """Run the admission webhook, which labels objects as they are written.

    An object in a member namespace gets its scope's label, which is called the tag. The webhook also refuses a broken
    config, and an opt-in by someone who may not make it.
    """
    _import_aiohttp_without_system_cas()
    from nsgate.webhook.server import main

    _run("webhook", options, partial(main, address=options.address, cert_dir=options.cert_dir, record=options.record))


@_with_flags
def proxy(options: ProxyOptions) -> None:
    """Run the proxy, which shows an operator only its scope.

    An unmodified operator talks to the proxy in place of the API server, and takes the scope's member namespaces for
    the whole cluster.
    """
    _import_aiohttp_without_system_cas()
    from nsgate.proxy.server import main

    _run("proxy", options, partial(main, options=options))


@_with_flags
def keeper(options: KeeperOptions) -> None:
    """Run the keeper, which acts when a namespace opts in or out.

    The keeper labels the objects that are already stored, creates and removes the operators' RoleBindings, waits for an
    operator to finish in a namespace that has opted out, and renews nsgate's certificates.
    """
    _import_aiohttp_without_system_cas()
    from nsgate.keeper.main import main

    _run("keeper", options, partial(main, external_certificates=options.external_certificates))


@_with_flags
def controller(options: ControllerOptions) -> None:
    """Run your Python handlers on the objects in a scope.

    Without --handlers, prints each call that a handler would get as a line of JSON.
    """
    from nsgate.controller import Controller

    if options.handlers and options.scope:
        raise Problem("--scope cannot be used with --handlers; in the module, write Controller(scope=...)")
    chosen = import_controller(options.handlers) if options.handlers else Controller(options.scope)
    chosen.run(**options.model_dump(exclude={"handlers", "scope"}))


@_with_flags
def decorator(options: DecoratorOptions) -> None:
    """Run the decorator, which creates objects in member namespaces.

    A sync hook of yours says which objects should exist, as it would for Metacontroller's DecoratorController.
    """
    from nsgate.decorator.dry_run import preview
    from nsgate.decorator.main import serve

    module = import_module(options.hooks, "--hooks") if options.hooks else None
    _run("decorator", options, partial(preview if options.dry_run else serve, module=module))
