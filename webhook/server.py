"""The webhook process."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from nsgate.certs.serving import ServingCertificate
from nsgate.core.members import Members
from nsgate.core.process import Process
from nsgate.core.serving import listening
from nsgate.core.tasks import together
from nsgate.webhook.app import make_app
from nsgate.webhook.decide import Facts, Phase, concerned, validate
from nsgate.webhook.record import Recorder
from nsgate.webhook.review import Request
from nsgate.webhook.standing import Standing


async def main(process: Process, address: str, cert_dir: Path | None, record: Path | None) -> None:
    home = process.home
    members = Members(process.api, process.sources, home)
    standing = Standing(members, home)
    process.sources.status_changed.connect(lambda: standing.note_held(process.sources.status.held))
    certificate = ServingCertificate()
    recorder = Recorder(record) if record else None
    serving = asyncio.Event()
    process.health.needs["the namespaces"] = members.ready.is_set
    process.health.needs["the certificate"] = certificate.ready.is_set
    process.health.needs["the port"] = serving.is_set

    async def inquire(phase: Phase, request: Request, route: Mapping[str, str]) -> Facts:
        config, name = process.sources.config, request.namespace or ""
        if not concerned(request, config, home):
            return Facts(config, home, config_map=process.options.configmap)
        found = await standing.find(name, config.by_name.get(route.get("scope", "")), route.get("side", ""))
        labels = found.labels if found else None
        held = [scope for scope, names in process.sources.status.held.items() if name in names]
        facts = Facts(
            config, home, labels, process.sources.readable_lists(), config_map=process.options.configmap, held=held
        )
        if phase == "validate" and validate(request, facts).refusal:
            return replace(facts, settled=await standing.is_settled(name))
        return facts

    async def listen() -> None:
        # Until then connections are refused, which the API server notices faster than any answer.
        await members.ready.wait()
        await certificate.ready.wait()
        app = make_app(inquire, recorder)
        async with listening(app, address, "--address", certificate.context, auto_decompress=False):
            serving.set()
            await (recorder.run() if recorder else asyncio.Future())

    await together(members.run(), certificate.follow(process.api, home, cert_dir), listen())
