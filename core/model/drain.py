"""The states of a namespace in a scope, and the decisions on where a drain begins and ends.

A namespace that opts out first drains: it keeps the scope's labels on its objects (tags) and its RoleBindings (grants)
until the operator has finished there. nsgate's keeper process checks the namespace's objects from time to time, and
passes the result, a `CheckResult`, to `next_state`.

A drain waits for two things:

- Clean-ups, which are objects with a listed finalizer. A timeout may give up on them.
- The operator's own objects, which are those under `drain.objects`. An operator takes an object that vanishes for
  deleted, and may then delete its data. So only `nsgate release` gives up on those, and only once no running operator
  can see them vanish.
"""

from enum import Enum, auto
from typing import NamedTuple

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.terminating import Remains
from nsgate.core.model.install import GRANT_FINALIZER
from nsgate.core.model.provided import is_provided
from nsgate.core.model.scope import Scope


class State(Enum):
    """The state of one namespace in one scope."""

    OUT = auto()
    MEMBER = auto()
    DRAINING = auto()  # the namespace has left, or is being deleted, and keeps its tags and grants
    CLOSING = auto()  # nothing was found to wait for: the tags go, and the grants stay until a second check
    REOPENED = auto()  # the second check found a finalizer or an object that came meanwhile: the tags come back
    RELEASED = auto()  # the namespace is being deleted, and needs its grants no more


class CheckResult(Enum):
    """The result of one check of the objects in a namespace that is leaving."""

    BLOCKED = auto()  # there is something to wait for
    CLEAR = auto()  # there is nothing to wait for
    CUT_SHORT = auto()  # `nsgate release` or the timeout has ended the wait


class Wait(Enum):
    """What a drain still has to wait for."""

    EVERYTHING = auto()
    OWN_OBJECTS = auto()
    NOTHING = auto()


DELETION = ": deletion"  # ends the status line for an object that a drain waits for until it is deleted
LEAVING = (State.DRAINING, State.CLOSING, State.REOPENED)
HELD = (State.MEMBER, State.DRAINING, State.REOPENED)  # in a scope that drains, these keep their tags and are served
_AFTER_CHECK = {  # the next state; any other pair leaves the state as it is
    (State.DRAINING, CheckResult.CLEAR): State.CLOSING,
    (State.REOPENED, CheckResult.CLEAR): State.CLOSING,
    (State.CLOSING, CheckResult.CLEAR): State.OUT,
    (State.CLOSING, CheckResult.BLOCKED): State.REOPENED,
}


class Facts(NamedTuple):
    """What is known about one namespace and one scope, without reading the namespace's objects."""

    member: bool | None  # None while the scope's live list cannot be read
    terminating: bool  # the namespace is being deleted
    drains: bool  # the scope drains
    grants: bool  # the scope has grants


def next_state(state: State, facts: Facts, check: CheckResult | None = None) -> State:
    """The state that follows from the facts, and from `check` if the namespace's objects were just checked."""
    if state is State.RELEASED:
        return state
    if facts.member is None and not facts.terminating:
        return state
    if facts.member is False and (state is State.OUT or not facts.drains):
        return State.OUT
    if facts.terminating and (facts.drains or facts.grants):
        # This includes a namespace whose list cannot be read: it may be a member, and its deletion must not wait.
        return State.RELEASED if check in (CheckResult.CLEAR, CheckResult.CUT_SHORT) else State.DRAINING
    if facts.member is not False:
        return State.MEMBER
    if state is State.MEMBER:
        return State.DRAINING
    if check is None:
        return state
    if check is CheckResult.CUT_SHORT:
        return State.OUT
    return _AFTER_CHECK.get((state, check), state)


def what_to_wait_for(*, guards_objects: bool, expired: bool, released: bool, operator_away: bool) -> Wait:
    """Says how much of a drain's wait is left after a timeout (`expired`) or an `nsgate release` (`released`).

    `guards_objects` says that the scope has `drain.objects` and that the namespace is not being deleted.
    `operator_away` says that no running operator would see those objects vanish.
    """
    if not expired and not released:
        return Wait.EVERYTHING
    if not guards_objects or (released and operator_away):
        return Wait.NOTHING
    return Wait.OWN_OBJECTS


def is_operators(scope: Scope, resource: str, meta: Json) -> bool:
    """Whether the object with this metadata belongs to the scope's operator, and not to another or to the platform.

    The object need not have its tag yet.
    """
    if resource in scope.tagged and scope.tag.has_other_value_in(meta.get("labels") or {}):
        return False
    return not is_provided(resource, meta)


def _covers_all_kinds(remains: Remains) -> bool:
    """Whether the conditions of a namespace that is being deleted report on every kind that is left in it.

    While any Pod is left, Kubernetes' namespace controller reports on no other kind. nsgate's grants are still in the
    namespace, so a complete report can be recognised by their finalizer.
    """
    return not remains.deletion_failed and GRANT_FINALIZER in remains.finalizers


def may_hold_others_finalizers(remains: Remains | None) -> bool:
    """Whether a namespace that is being deleted may still hold a finalizer that is not a grant's."""
    return remains is None or not _covers_all_kinds(remains) or set(remains.finalizers) != {GRANT_FINALIZER}


def possibly_left(kinds: list[str], remains: Remains | None) -> list[str]:
    """Those of the kinds that may still have objects in a namespace that is being deleted, by its conditions."""
    if remains is None or not _covers_all_kinds(remains):
        return kinds
    return [kind for kind in kinds if kind in remains.resources]


def in_words(waiting_for: list[str]) -> str:
    """Completes the sentence "it waits for ...". With an empty list, only the keeper has yet to end the drain."""
    phrases = []
    for line in waiting_for:
        subject = line.removesuffix(DELETION)
        phrases.append(line if subject == line else f"{subject} to be deleted")
    return "; ".join(phrases) or "the keeper"


def ways_on(scope: Scope, namespace: str, *, holds_objects: bool, terminating: bool) -> str:
    """Advice on how a person can end a drain that waits, for Events and commands."""
    release = f"nsgate release {scope.name} {namespace}"
    if terminating:
        return f"let the operator finish, or run `{release}`"
    if not holds_objects:
        return f"let the operator finish, opt the namespace in again, or run `{release}`"
    usual_ways = "delete the operator's objects, opt the namespace in again"
    if scope.viewers:
        return f"{usual_ways}, or run `{release}`, which replaces the operator's Pods"
    return f"{usual_ways}, or stop the operator and run `{release} --operator-stopped`"
