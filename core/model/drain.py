"""The states of a namespace in a scope, and the one function that says where a drain begins and ends."""

from enum import Enum, auto


class State(Enum):
    OUT = auto()
    MEMBER = auto()
    DRAINING = auto()  # it has left, or is being deleted, and keeps its tags and grants
    CLOSING = auto()  # nothing was found to wait for: the tags go, and the grants stay for a second look
    REOPENED = auto()  # that look found a finalizer that was added meanwhile: the tags come back
    RELEASED = auto()  # it is being deleted, and needs its grants no more


class Look(Enum):
    """What the keeper found in a namespace that is leaving."""

    BLOCKED = auto()
    CLEAR = auto()
    CUT_SHORT = auto()  # by `nsgate release`, or by the timeout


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
