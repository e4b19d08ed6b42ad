"""The states of a namespace in a scope, and the decisions on where a drain begins and ends.

A drain waits for two things. Clean-ups are objects with a listed finalizer, and a timeout may give up on them. The
operator's own objects are those under `drain.objects`. An operator takes one that vanishes for deleted, and may then
delete its data, so only a release that keeps the loss from every running operator gives up on those.
"""

from enum import Enum, auto

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.terminating import Remains
from nsgate.core.model.install import GRANT_FINALIZER
from nsgate.core.model.provided import is_provided
from nsgate.core.model.scope import Scope


class State(Enum):
    OUT = auto()
    MEMBER = auto()
    DRAINING = auto()  # it has left, or is being deleted, and keeps its tags and grants
    CLOSING = auto()  # nothing was found to wait for: the tags go, and the grants stay for a second look
    REOPENED = auto()  # that look found a finalizer or an object that came meanwhile: the tags come back
    RELEASED = auto()  # it is being deleted, and needs its grants no more


class Look(Enum):
    """What the keeper found in a namespace that is leaving."""

    BLOCKED = auto()
    CLEAR = auto()
    CUT_SHORT = auto()  # by `nsgate release`, or by the timeout


class Wait(Enum):
    """What a drain still has to wait for."""

    EVERYTHING = auto()
    OWN_OBJECTS = auto()
    NOTHING = auto()


LEAVING = (State.DRAINING, State.CLOSING, State.REOPENED)
HELD = (State.MEMBER, State.DRAINING, State.REOPENED)  # in a scope that drains
_AFTER = {
    (State.DRAINING, Look.CLEAR): State.CLOSING,
    (State.REOPENED, Look.CLEAR): State.CLOSING,
    (State.CLOSING, Look.CLEAR): State.OUT,
    (State.CLOSING, Look.BLOCKED): State.REOPENED,
}


def next_state(
    state: State, *, member: bool | None, terminating: bool, drains: bool, grants: bool, look: Look | None = None
) -> State:
    """`member` is None while the scope's live list cannot be read. `drains` and `grants` are the scope's."""
    if state is State.RELEASED or (member is None and not terminating):
        return state
    if member is False and (state is State.OUT or not drains):
        return State.OUT
    if terminating and (drains or grants):  # without its list it may be a member, and its deletion must not wait
        return State.RELEASED if look in (Look.CLEAR, Look.CUT_SHORT) else State.DRAINING
    if member is not False:
        return State.MEMBER
    if state is State.MEMBER:
        return State.DRAINING
    if look is Look.CUT_SHORT:
        return State.OUT
    return _AFTER.get((state, look), state) if look else state


def what_to_wait_for(*, guards_objects: bool, expired: bool, released: bool, operator_away: bool) -> Wait:
    """`guards_objects` says that the scope has `drain.objects` and that the namespace is not being deleted."""
    if not expired and not released:
        return Wait.EVERYTHING
    if not guards_objects or (released and operator_away):
        return Wait.NOTHING
    return Wait.OWN_OBJECTS


def is_operators(scope: Scope, resource: str, meta: Json) -> bool:
    """Whether an object of one of the operator's kinds is the operator's. It need not have its tag yet."""
    if resource in scope.tagged and scope.tag.has_other_value_in(meta.get("labels") or {}):
        return False
    return not is_provided(resource, meta)


def _covers_all_kinds(remains: Remains) -> bool:
    """Whether the conditions of a namespace that is being deleted tell all that is left in it.

    The namespace controller stops after the Pods while any are left, and then reports on no other kind. A report that
    covers all kinds names the finalizer of our own grants, which are still there.
    """
    return not remains.undeleted and GRANT_FINALIZER in remains.finalizers


def may_hold_others_finalizers(remains: Remains | None) -> bool:
    """Whether a namespace that is being deleted may still hold a finalizer that is not a grant's."""
    return remains is None or not _covers_all_kinds(remains) or set(remains.finalizers) != {GRANT_FINALIZER}


def possibly_left(kinds: list[str], remains: Remains | None) -> list[str]:
    """Those of the kinds that may still have objects in a namespace that is being deleted, by its conditions."""
    if remains is None or not _covers_all_kinds(remains):
        return kinds
    return [kind for kind in kinds if kind in remains.resources]


def ways_on(scope: Scope, namespace: str, *, holds_objects: bool, terminating: bool) -> str:
    """What a person can do about a drain that waits, for Events and commands."""
    release = f"nsgate release {scope.name} {namespace}"
    if terminating:
        return f"let the operator finish, or run `{release}`"
    if not holds_objects:
        return f"let the operator finish, opt the namespace in again, or run `{release}`"
    first = "delete the operator's objects, opt the namespace in again"
    if scope.viewers:
        return f"{first}, or run `{release}`, which replaces the operator's Pods"
    return f"{first}, or stop the operator and run `{release} --operator-stopped`"
