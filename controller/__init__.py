"""Handlers for the objects of a scope. The names below are public; docs/reference/handlers.md explains them."""

from nsgate.controller._context import Context, Key
from nsgate.controller._controller import Controller
from nsgate.controller._memory import MemoryContext
from nsgate.controller._predicates import generation_changed, labelled
from nsgate.core.kube.errors import ApiError, Conflict, Forbidden, Invalid, NotFound

__all__ = [
    "ApiError",
    "Conflict",
    "Context",
    "Controller",
    "Forbidden",
    "Invalid",
    "Key",
    "MemoryContext",
    "NotFound",
    "generation_changed",
    "labelled",
]
