import pytest

from nsgate.controller import Controller


def test_decorators_return_the_function_and_refuse_what_cannot_work():
    controller = Controller()

    async def handler(obj, ctx):
        pass

    assert controller.reconcile("pods")(handler) is handler
    with pytest.raises(ValueError, match="already has"):
        controller.reconcile("Pods")(handler)
    with pytest.raises(ValueError, match="is a kind"):
        controller.reconcile("Deployment")
    with pytest.raises(TypeError, match="not async"):
        controller.reconcile("services")(lambda obj, ctx: None)
    with pytest.raises(TypeError, match=r"handler\(key, why, ctx\)"):
        controller.gone("pods")(handler)
