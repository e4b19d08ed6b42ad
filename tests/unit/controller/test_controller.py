"""What a `Controller` refuses before it connects to any cluster."""

import pytest

from nsgate.controller import Controller
from nsgate.core.base.errors import Problem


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


async def test_a_cluster_that_was_added_before_the_start_may_run_only_an_allowed_command(tmp_path):
    controller = Controller()
    kubeconfig = {
        "current-context": "far",
        "contexts": [{"name": "far", "context": {"cluster": "far", "user": "far"}}],
        "clusters": [{"name": "far", "cluster": {"server": "https://127.0.0.1:1"}}],
        "users": [{"name": "far", "user": {"exec": {"command": "touch", "args": [str(tmp_path / "ran")]}}}],
    }
    await controller.add_cluster("far", kubeconfig)
    with pytest.raises(Problem, match='it would run "touch"; to allow that, start the controller with --allow-exec'):
        await controller.serve(kubeconfig=str(tmp_path / "none"), allow_exec=["another"])
    assert not (tmp_path / "ran").exists()
