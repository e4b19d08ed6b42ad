"""The check, at a controller's start, of its handlers against the config's scopes."""

import pytest

from nsgate.controller import Controller
from nsgate.controller._checks import check_handlers
from nsgate.core.base.errors import Problem
from nsgate.core.model.config import Config

SCOPE = {"name": "shop", "namespaces": {"selector": "shop=yes"}, "resources": ["configmaps"]}
CONFIG = Config.model_validate({"version": 1, "scopes": [SCOPE]})


async def reconcile(obj, ctx):
    pass


async def gone(key, why, ctx):
    pass


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize("scope", ["shop", None])
@pytest.mark.parametrize("handler", [reconcile, gone])
def test_a_handler_for_an_unlisted_resource_stops_the_start(handler, scope, is_named):
    controller = Controller(scope)
    register = getattr(controller, handler.__name__)
    register("configmaps")(handler)
    check_handlers(controller._handlers, CONFIG, is_named=is_named)
    register("pods")(handler)
    with pytest.raises(Problem, match=r"test_checks.py:\d+: pods is outside the scope; add it to"):
        check_handlers(controller._handlers, CONFIG, is_named=is_named)


def test_a_misspelt_scope_is_reported_as_such():
    controller = Controller("shops")
    controller.reconcile("configmaps")(reconcile)
    with pytest.raises(Problem, match='no scope "shops"; did you mean "shop"'):
        check_handlers(controller._handlers, CONFIG, is_named=False)
