"""Imports the user's Python module for `nsgate controller --handlers` and `nsgate decorator --hooks`.

A mistake in the flag or in the use of nsgate gets a short message. Any other error in the module keeps its traceback.
"""

import importlib
import os
import sys
from pathlib import Path
from traceback import walk_tb
from types import FrameType, ModuleType
from typing import TYPE_CHECKING

from nsgate.core.base.errors import Problem, quote

if TYPE_CHECKING:
    from nsgate.controller import Controller


def import_module(name: str, flag: str) -> ModuleType:
    """Imports a module by its dotted name, or by the path of its .py file. `flag` is named in errors."""
    folder = os.getcwd()
    if name.endswith(".py"):
        folder = str(Path(name).absolute().parent)
        name = Path(name).stem
    sys.path.insert(0, folder)
    try:
        if not all(part and "/" not in part for part in name.split(".")):
            raise ModuleNotFoundError(name=name)
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        is_module_or_its_package = name == error.name or name.startswith(f"{error.name}.")
        if not is_module_or_its_package:
            raise  # the module exists, and imports another that is missing
        raise Problem(f"{flag}: no module {quote(name)} in {folder} or on the Python path") from None
    except (TypeError, ValueError) as error:
        frames = list(walk_tb(error.__traceback__))
        raising_frame, _ = frames[-1]
        if not _is_in_nsgate(raising_frame):
            raise
        # nsgate has refused something in the module, such as a handler. The user's line says more than a traceback.
        users_lines = [f"{frame.f_code.co_filename}:{line}" for frame, line in frames if not _is_in_nsgate(frame)]
        raise Problem(f"{users_lines[-1]}: {error}") from None


def _is_in_nsgate(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__", "")).startswith("nsgate.")


def import_controller(reference: str) -> "Controller":
    """Returns the Controller that MODULE:NAME refers to. Without NAME, the module must have just one."""
    from nsgate.controller import Controller

    name, _, attribute = reference.partition(":")
    module = import_module(name, "--handlers")
    controllers = {key: value for key, value in vars(module).items() if isinstance(value, Controller)}
    if attribute in controllers:
        return controllers[attribute]
    if attribute:
        raise Problem(f"--handlers: {quote(name)} has no Controller {quote(attribute)}")
    if not controllers:
        raise Problem(f"--handlers: {quote(name)} has no Controller at module level")
    if len(set(controllers.values())) > 1:
        example = f"{name}:{min(controllers)}"
        raise Problem(f"--handlers: {quote(name)} has several Controllers; choose one, as in {example}")
    return next(iter(controllers.values()))
