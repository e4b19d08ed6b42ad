"""Which of nsgate's parts and rights a config needs. What it does not need is not rendered.

The renderer, the processes and the commands all ask these functions, so they agree on what an install consists of.
"""

from nsgate.core.model import install
from nsgate.core.model.config import Config
from nsgate.core.model.scope import Resource, Scope


def uses_controller(scope: Scope) -> bool:
    """Whether `nsgate-controller` serves the scope.

    The default is true, except for a scope with viewers and no tagged kind, which exists for an operator behind the
    proxy. Such a scope is served only if it has a grant for the controller.
    """
    if scope.given_controller is not None:
        return scope.given_controller
    if scope.tagged or not scope.viewers:
        return True
    own_name = install.process_name("controller")
    return any(grant.service_account.partition("/")[2] == own_name for grant in scope.grants)


def controller_scopes(config: Config) -> list[Scope]:
    """The scopes that `nsgate-controller` serves."""
    return [scope for scope in config.scopes if uses_controller(scope)]


def needs_controller(config: Config) -> bool:
    return bool(controller_scopes(config))


def needs_webhook(config: Config) -> bool:
    """Whether there is a tag to keep or an opt-in to guard. An install with no webhook has no registrations either."""
    return any(scope.tagged or scope.opt_in == "restricted" for scope in config.scopes)


def needs_proxy(config: Config) -> bool:
    return any(scope.viewers for scope in config.scopes)


def needs_certificates(config: Config) -> bool:
    """Whether a process serves TLS."""
    return needs_webhook(config) or needs_proxy(config)


def kinds_unread(scope: Scope) -> list[str]:
    """The scope's namespaced kinds that a drain never waits for, and that the keeper therefore never lists."""
    namespaced = [resource for resource in scope.resources if resource.name in scope.namespaced]
    return [resource.name for resource in namespaced if not _may_hold_a_drain(scope, resource)]


def kinds_of_reader_role(scope: Scope) -> list[str]:
    """What the role `nsgate-read-SCOPE` may read. The keeper shares that role with the controller, if there is one."""
    unread = [] if uses_controller(scope) else kinds_unread(scope)
    return [name for name in scope.namespaced if name not in unread]


def _may_hold_a_drain(scope: Scope, resource: Resource) -> bool:
    """Whether a drain must look at a resource. Secrets are left out unless something suggests that they matter."""
    if resource.name in scope.drain_objects:
        return True
    if resource.finalizers is not None:
        return resource.finalizers
    if resource.name != "secrets" or uses_controller(scope):
        return True
    if scope.decorator_finalizers or scope.controllers:
        return True
    # A drain that lists finalizers and does not name the operator's kinds may be meant for any listed kind.
    return bool(scope.drain and scope.drain.finalizers and scope.drain.objects is None)
