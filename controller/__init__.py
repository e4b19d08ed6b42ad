"""Handlers for the objects of a scope. The names below are public; docs/handlers.md explains them."""

from nsgate.controller._controller import Controller
from nsgate.controller._handlers import Context, Key

__all__ = ["Context", "Controller", "Key"]
