"""One call for an object that exists: the choice between `reconcile` and `cleanup`, and the finalizer around them.

The dispatcher decides when an object gets a call, and then calls `call_handler`.
"""

from datetime import timedelta

from nsgate.controller._context import Context
from nsgate.controller._handlers import Handler, ModelMismatch, ObjectHandlers
from nsgate.controller._metrics import CALLS_BY_STATE
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.owners import COLLECTOR_FINALIZERS, is_being_collected, is_deleting


async def call_handler(
    handlers: ObjectHandlers, finalizer: str, obj: Json, context: Context, *, change_accepted: bool
) -> float | None:
    """Calls `cleanup`, `reconcile` or neither, by the object's state. Returns the seconds until the next call, if any.

    `change_accepted` says that the reconcile handler's predicate has accepted the object's last change.
    """
    reconcile, _, cleanup = handlers
    delay = None
    try:
        if cleanup and is_deleting(obj):
            delay = await _clean_up(cleanup, finalizer, obj, context)
        elif _should_reconcile(reconcile, obj, change_accepted):
            # An object that does not fit the model raises here, and so gets no finalizer.
            argument = reconcile.argument_for(obj) if reconcile else None
            if cleanup:
                await _add_finalizer(finalizer, obj, context)
            CALLS_BY_STATE["present"] += 1
            if reconcile:
                delay = await reconcile(argument, context)
    except ModelMismatch as error:
        context.log.warning("does not fit its handler's model: %s", error)
        await context.event("Invalid", str(error), warning=True)
        return None

    if delay is None:
        return None
    if not isinstance(delay, timedelta):
        raise TypeError(f"a handler returns a timedelta or None, not {type(delay).__name__}")
    return delay.total_seconds()


def _should_reconcile(reconcile: Handler | None, obj: Json, change_accepted: bool) -> bool:
    # While only the garbage collector holds the object, there is nothing to do. Any other finalizer may be one that
    # the handler has to remove.
    if is_being_collected(obj) and COLLECTOR_FINALIZERS.issuperset(_finalizers_of(obj)):
        return False
    if reconcile and reconcile.when:
        return change_accepted or reconcile.accepts(None, obj)
    return True


async def _clean_up(cleanup: Handler, finalizer: str, obj: Json, context: Context) -> object:
    """Calls the cleanup handler, and removes the finalizer if the handler is done. Returns the handler's result."""
    if finalizer not in _finalizers_of(obj):
        return None
    delay = await cleanup(cleanup.argument_for(obj), context)
    if delay is None:
        await _remove_finalizer(finalizer, context)
    return delay


async def _add_finalizer(finalizer: str, obj: Json, context: Context) -> None:
    finalizers = _finalizers_of(obj)
    if finalizer not in finalizers:
        await _set_finalizers([*finalizers, finalizer], obj, context)


async def _remove_finalizer(finalizer: str, context: Context) -> None:
    # The object is read again, because the cleanup handler may have written its status.
    obj = await context.fetch(context.key.resource, context.key.name)
    if obj:
        remaining = [name for name in _finalizers_of(obj) if name != finalizer]
        await _set_finalizers(remaining, obj, context)


async def _set_finalizers(finalizers: list[str], obj: Json, context: Context) -> None:
    """Replaces the whole list, so the write is a Conflict if the object has changed since `obj` was read."""
    metadata = {"finalizers": finalizers, "resourceVersion": obj["metadata"]["resourceVersion"]}
    await context.patch(context.key.resource, context.key.name, {"metadata": metadata})


def _finalizers_of(obj: Json) -> list[str]:
    return obj["metadata"].get("finalizers") or []
