"""The checks of a controller's handlers against the config, which run once at start.

Each check raises a Problem that stops the process, so that a handler which could never be called does not go unnoticed.
"""

from nsgate.controller._handlers import ANY_RESOURCE, Handlers
from nsgate.core.base.errors import Problem, quote
from nsgate.core.model.config import Config
from nsgate.core.model.grants import listed_finalizers
from nsgate.core.model.needs import controller_scopes, uses_controller
from nsgate.core.model.scope import Scope


def scope_of_named_controller(name: str, handlers: Handlers, config: Config) -> str:
    """The scope of the config's controller with this `--name`. `Controller(scope=...)` may name no other scope."""
    for controller in config.controllers:
        if controller.name == name and handlers.scope in (None, controller.scope):
            return controller.scope
    raise Problem(f"the config has no controller {quote(name)} for this scope; add it under controllers")


def served_scope_names(handlers: Handlers, config: Config) -> list[str]:
    if handlers.scope:
        return [handlers.scope]
    return [scope.name for scope in controller_scopes(config)]


def resources_of(scopes: list[Scope]) -> set[str]:
    """The resources that any of these scopes lists."""
    names: set[str] = set()
    for scope in scopes:
        names.update(resource.name for resource in scope.resources)
    return names


def check_handlers(handlers: Handlers, config: Config, *, is_named: bool) -> None:
    """Raises a Problem if the handlers cannot work under this config."""
    if not is_named:
        _check_default_account_has_rights(handlers, config)
    scope_names = served_scope_names(handlers, config)
    scopes = [scope for scope in config.scopes if scope.name in scope_names]
    _check_resources_are_listed(handlers, config, scopes)
    _check_finalizer_holds_drains(handlers, scopes)


def _check_default_account_has_rights(handlers: Handlers, config: Config) -> None:
    """Raises if handlers need a scope where `nsgate-controller`, an unnamed controller's account, has no rights."""
    candidates = [scope for scope in config.scopes if handlers.scope in (None, scope.name)]
    served_resources = resources_of([scope for scope in candidates if uses_controller(scope)])
    for scope in candidates:
        if uses_controller(scope):
            continue
        unserved_resources = resources_of([scope]) - served_resources
        if handlers.scope or unserved_resources & handlers.resources:
            raise Problem(
                f"nsgate's controller does not serve scope {quote(scope.name)}, and has no rights there; "
                "give the scope `controller: true`, and apply the manifests again"
            )


def _check_resources_are_listed(handlers: Handlers, config: Config, scopes: list[Scope]) -> None:
    listed = resources_of(scopes) | {ANY_RESOURCE}
    for handler in handlers:
        unlisted = set(handler.resources) - listed
        if not unlisted:
            continue
        if handlers.scope:
            config.scope(handlers.scope)  # raises a better error if the whole scope is missing
        raise Problem(f"{handler.source_line}: {min(unlisted)} is outside the scope; add it to the scope's resources")


def _check_finalizer_holds_drains(handlers: Handlers, scopes: list[Scope]) -> None:
    """Raises unless a namespace that opts out stays served until the cleanup handlers have removed their finalizer."""
    for handler in handlers.cleanup.values():
        if not all(listed_finalizers(scope, [handlers.finalizer]) for scope in scopes):
            raise Problem(
                f"{handler.source_line}: an opt-out would strand its finalizer; name this controller under the "
                f"config's controllers, or add {handlers.finalizer} to the scope's drain.finalizers"
            )
