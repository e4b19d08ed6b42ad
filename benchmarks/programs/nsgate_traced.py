"""As nsgate_handlers.py, but also counting function calls and returns: unlike CPU time, they repeat."""

import itertools
import sys

from nsgate_handlers import controller
from prometheus_client import Gauge

__all__ = ["controller"]

_steps = itertools.count()
Gauge("steps", "Function calls and returns.").set_function(lambda: next(_steps))
sys.setprofile(lambda *_: next(_steps))
