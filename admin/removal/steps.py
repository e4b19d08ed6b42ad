"""`Step`, one line in the plan of `nsgate prune` or `nsgate uninstall`, and what all steps have in common."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import METADATA, Api
from nsgate.core.kube.errors import Conflict, ObjectMissing

Advance = Callable[[], None]  # moves the progress bar on by one object

PARALLEL_WRITES = 16
_TRIES_ON_CONFLICT = 10


@dataclass(frozen=True)
class Step:
    """One change to the cluster. The user is shown `title`, and `size` is the number of objects that `run` changes.

    `targets` identifies what the step acts on, so that `refuse_unshown` can compare two plans. The title cannot do
    that if it holds a count, which may change, or a name, which may be reused.
    """

    title: str
    size: int
    run: Callable[[Advance], Awaitable[None]]
    warning: str | None = None
    targets: frozenset[str] = frozenset()


def remark(title: str) -> Step:
    """Returns a step that does nothing, and only tells the user what is left alone."""

    async def do_nothing(_: Advance) -> None:
        pass

    return Step(title, 0, do_nothing)


def refuse_unshown(shown: list[Step], replanned: list[Step]) -> None:
    """Raises a Problem if the new plan does anything that the user was not shown. A plan that does less is fine."""
    agreed: set[str] = set()
    for step in shown:
        agreed.update(step.targets or [step.title])
    for step in replanned:
        if not agreed.issuperset(step.targets or [step.title]):
            raise Problem(f"nothing was changed: the plan would now also {step.title}; run the command again")


async def change_latest(
    api: Api, path: str, listed: Json, change: Callable[[Json], Awaitable[None]], accept: str = METADATA
) -> None:
    """Applies `change` to a listed object. After a conflict with another writer, reads the object again and retries.

    Controllers, and nsgate's own Pods as they end, go on writing during a step. An object that is gone needs no change.
    """
    latest: Json | None = listed
    for tries_left in reversed(range(_TRIES_ON_CONFLICT)):
        if not latest or latest["metadata"]["uid"] != listed["metadata"]["uid"]:
            return
        try:
            with suppress(ObjectMissing):
                await change(latest)
            return
        except Conflict:
            if not tries_left:
                raise
        latest = await api.get(path, accept=accept)
