"""How the commands read a cluster. A fake API server gives the replies that a real one cannot be made to give."""

import json
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from nsgate.admin.reading.installed import open_install
from nsgate.admin.reading.served import read_served
from nsgate.core.base.errors import Problem
from nsgate.core.kube.client.connect import connect
from nsgate.core.kube.client.kubeconfig import Context
from nsgate.core.kube.errors import Forbidden, NoAnswer


@pytest.fixture
def install_at(aiohttp_server, tmp_path):
    """Opens the install in the namespace "ours", on a server that answers every request with `handler`."""

    @asynccontextmanager
    async def serve(handler):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", handler)
        server = await aiohttp_server(app)
        context = Context("test", {"server": str(server.make_url(""))}, {"tokenFile": "token"})
        (tmp_path / "token").write_text("first")
        (tmp_path / "kubeconfig").write_text(json.dumps(context.document()))
        async with (
            connect("test", str(tmp_path / "kubeconfig"), "default") as (api, _),
            open_install(api, "ours") as installed,
        ):
            yield installed

    return serve


async def test_a_typed_call_is_repeated_after_throttling_and_with_a_new_token(install_at, tmp_path):
    tokens = []

    async def handler(request):
        tokens.append(request.headers["Authorization"].removeprefix("Bearer "))
        if len(tokens) == 1:
            (tmp_path / "token").write_text("second")
            return web.json_response({}, status=401)
        if len(tokens) == 2:
            return web.json_response({}, status=429, headers={"Retry-After": "0"})
        return web.json_response({"data": {"path": request.path}})

    async with install_at(handler) as installed:
        assert await installed.config_map_data("list") == {"path": "/api/v1/namespaces/ours/configmaps/list"}
    assert tokens == ["first", "second", "second"]


async def test_a_refused_typed_call_raises_the_same_error_as_any_other(install_at):
    async def handler(request):
        return web.json_response({"message": "not for you"}, status=403)

    async with install_at(handler) as installed:
        with pytest.raises(Forbidden, match=r"^403: not for you$"):
            await installed.held_leases()


async def test_an_object_that_does_not_fit_its_model_gets_a_message(install_at):
    async def handler(request):
        return web.json_response({"metadata": {"ownerReferences": [{}]}})

    async with install_at(handler) as installed:
        with pytest.raises(Problem, match="cannot read the API server's V1ConfigMap"):
            await installed.config_map("list")


@pytest.mark.parametrize("body", [b"<html>Sign in</html>", b"", b'{"data": {', b"null", b"\xff"])
async def test_a_success_that_is_no_object_is_not_taken_for_an_empty_one(install_at, body):
    async def handler(request):
        return web.Response(body=body)

    async with install_at(handler) as installed:
        with pytest.raises(NoAnswer):
            await installed.status()


async def test_discovery_prefers_the_first_version_and_does_not_trust_a_stale_one(install_at):
    def version(name, resource, freshness="Current"):
        entry = {"resource": resource, "scope": "Namespaced", "verbs": ["list"]}
        return {"version": name, "freshness": freshness, "resources": [entry]}

    groups = [
        {"metadata": {"name": "a.example"}, "versions": [version("v2", "widgets"), version("v1", "widgets")]},
        {"metadata": {"name": "b.example"}, "versions": [version("v1", "gadgets", "Stale")]},
    ]

    async def handler(request):
        return web.json_response({"kind": "APIGroupDiscoveryList", "items": groups if request.path == "/apis" else []})

    async with install_at(handler) as installed:
        served = await read_served(installed.api)
    assert served.namespaced_kinds("list")["widgets.a.example"].api_version == "a.example/v2"
    assert served.namespaced_kinds("list", "delete") == {}
    assert served.namespaced_by_resource(["a.example", "b.example"]) == {"widgets.a.example": True}
    assert served.stale_versions == ["b.example/v1"]
