"""The order in which a joining namespace is shown: first what the operator makes, and last what it makes it for.

By the time that the operator sees its own objects, it has all their children and its writes pass. So an ordinary
opt-in has no write refused.
"""

from nsgate.core.kube import resources
from nsgate.core.kube.kinds import NAMESPACES
from nsgate.core.model.config import Scope
from nsgate.proxy.view.upstream import Survey


def stage_of(scope: Scope, resource: str) -> int:
    """0 for a kind that is sent at once. Built-in kinds that are sent last get 1, as custom ones may refer to them."""
    if resource == NAMESPACES.resource:
        return 1
    is_custom = resources.is_custom(resource)
    is_last = resource in scope.drain_objects if scope.drain_objects else is_custom
    if not is_last:
        return 0
    return 2 if is_custom else 1


def longest_wait(resource: str) -> float:
    """The seconds after which a kind is shown though writes are still fenced, as an operator may only read.

    Two minutes outlast any client's backoff. Namespaces are what many clients go by for all else, and wait less.
    """
    return 5 if resource == NAMESPACES.resource else 120


def holds_children(scope: Scope, survey: Survey) -> bool:
    """Whether objects of a kind that is sent last have owners in the scope, and so must be sent first after all.

    A custom kind's plural cannot be told from its name, so any owner of the same API group counts.
    """
    listed = {*scope.tagged, *scope.namespaced}
    custom_groups = {resources.split(resource)[1] for resource in scope.custom_kinds}
    return any(owner in listed or resources.split(owner)[1] in custom_groups for owner in survey.owners)
