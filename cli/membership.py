"""The commands that move namespaces into a scope and out of it: `enable`, `disable`, `confirm` and `release`.

The work is in the modules of `admin` with the same names.
"""

from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from nsgate.cli.connection import with_nsgate
from nsgate.cli.flags import Kubeconfig, SystemNamespace
from nsgate.cli.printing import say
from nsgate.cli.teardown import run_steps
from nsgate.core.model import install

if TYPE_CHECKING:
    from nsgate.admin.reading.installed import Installed

ScopeName = Annotated[str, Argument(metavar="SCOPE", help="The name of the scope, as `nsgate status` shows it.")]
Wait = Annotated[
    bool, Option("--wait", help="Wait until nsgate has updated the objects' labels and the operator's rights.")
]
WaitTimeout = Annotated[float, Option(metavar="SECONDS", help="With --wait: fail after this long.")]


def enable(
    scope: ScopeName,
    names: Annotated[list[str], Argument(metavar="NAMESPACE...", help="The namespaces to opt in.")],
    wait: Wait = False,
    timeout: WaitTimeout = 300,
    kubeconfig: Kubeconfig = None,
    namespace: SystemNamespace = install.DEFAULT_NAMESPACE,
) -> None:
    """Opt namespaces in to a scope.

    Sets the labels that the scope selects, or adds the names to the scope's list. Changes nothing unless that works
    for every namespace.
    """
    seconds = timeout if wait else None
    with_nsgate(kubeconfig, namespace, partial(_move, scope_name=scope, names=names, join=True, seconds=seconds))


def disable(
    scope: ScopeName,
    names: Annotated[list[str], Argument(metavar="NAMESPACE...", help="The namespaces to opt out.")],
    wait: Wait = False,
    timeout: WaitTimeout = 300,
    kubeconfig: Kubeconfig = None,
    namespace: SystemNamespace = install.DEFAULT_NAMESPACE,
) -> None:
    """Opt namespaces out of a scope.

    Changes the labels that the scope selects, or takes the names off the scope's list. A namespace in which the
    operator still has work drains: it stays served until that work is gone, or until `nsgate release`.
    """
    seconds = timeout if wait else None
    with_nsgate(kubeconfig, namespace, partial(_move, scope_name=scope, names=names, join=False, seconds=seconds))


async def _move(installed: "Installed", scope_name: str, names: list[str], join: bool, seconds: float | None) -> None:
    """Opts namespaces in or out. Unless `seconds` is None, waits that long for the effect."""
    from nsgate.admin.enable.move import move
    from nsgate.admin.enable.wait import wait_for_effect
    from nsgate.admin.reading.snapshot import Snapshot

    snapshot = await Snapshot.take(installed)
    await move(snapshot, snapshot.config.scope(scope_name), names, join, say)
    if seconds is not None:
        await wait_for_effect(installed, scope_name, names, seconds, say)


def confirm(
    scope: ScopeName,
    kubeconfig: Kubeconfig = None,
    namespace: SystemNamespace = install.DEFAULT_NAMESPACE,
    timeout: Annotated[float, Option(metavar="SECONDS", help="How long to wait for nsgate to act.")] = 30,
) -> None:
    """Let through a large change that nsgate is holding back.

    A scope with a `brake` holds back any edit of its config or list that would move too many namespaces at once.
    `nsgate plan` shows what the edit would do.
    """
    from nsgate.admin.confirm import confirm_held_change

    change = with_nsgate(kubeconfig, namespace, partial(confirm_held_change, scope=scope, seconds=timeout))
    print(f"Confirmed. In scope {scope}, {change}.")


def release(
    scope: ScopeName,
    name: Annotated[str, Argument(metavar="NAMESPACE", help="The namespace that has opted out and is still served.")],
    kubeconfig: Kubeconfig = None,
    namespace: SystemNamespace = install.DEFAULT_NAMESPACE,
    timeout: Annotated[
        float,
        Option(metavar="SECONDS", help="How long to wait for each step. Pods get their grace period on top of this."),
    ] = 30,
    operator_stopped: Annotated[
        bool,
        Option(
            "--operator-stopped",
            help="Say that you have stopped the operator yourself. Needed if nsgate cannot replace its Pods.",
        ),
    ] = False,
) -> None:
    """Stop serving an opted-out namespace now, and leave its objects.

    A namespace that opts out drains: it stays served while the operator has work there. This command ends that wait.
    If the namespace still holds the operator's objects, the operator's Pods are replaced, because a running operator
    would think that the hidden objects had been deleted.
    """
    from nsgate.admin.reading.snapshot import Snapshot
    from nsgate.admin.release import Release
    from nsgate.admin.removal.finalizers import plan_stray_finalizers
    from nsgate.core.model.clean_up import CLEAN_UP_LINE
    from nsgate.core.model.drain import DELETION

    async def run(installed: "Installed") -> list[str]:
        config = await installed.config()
        waited_for = await Release(installed, config.scope(scope), name, timeout, say).run(operator_stopped)
        print(f"Released {name} from scope {scope}.")
        await run_steps(await plan_stray_finalizers(await Snapshot.take(installed), name))
        if CLEAN_UP_LINE in waited_for:
            print("The operator may not have finished cleaning up after its last object there.")
        # A decorator's finalizer begins with "metacontroller.io/". `run_steps` has just removed those.
        return [line for line in waited_for if line != CLEAN_UP_LINE and "metacontroller.io/" not in line]

    left_behind = with_nsgate(kubeconfig, namespace, run)
    if left_behind:
        print("No operator looks after these any more, so they are yours to clean up:")
        for line in left_behind:
            say(f"  {line.removesuffix(DELETION)}")
