"""The webhook process."""

import asyncio
from functools import lru_cache
from pathlib import Path

from msgspec.structs import replace

from nsgate.certs.serving import ServingCertificate
from nsgate.core.base.tasks import together
from nsgate.core.runtime.members import Members, Namespace
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.serving import listening
from nsgate.webhook.app import Reviewer, Route
from nsgate.webhook.decide import Facts, concerned, validate
from nsgate.webhook.lookup import NamespaceLookup
from nsgate.webhook.record import Recorder
from nsgate.webhook.review import Request


async def main(process: Process, address: str, cert_dir: Path | None, record: Path | None) -> None:
    system_ns, sources = process.system_ns, process.sources
    members = Members(process.api, sources)
    lookup = NamespaceLookup(members, system_ns)
    sources.status_changed.connect(lambda: lookup.note_held(sources.status.held))
    certificate = ServingCertificate()
    recorder = Recorder(record) if record else None
    serving = asyncio.Event()
    process.health.needs["the namespaces"] = members.ready.is_set
    process.health.needs["the certificate"] = certificate.ready.is_set
    process.health.needs["the port"] = serving.is_set

    def facts_about(name: str, found: Namespace | None) -> Facts:
        held = [scope for scope, names in sources.status.held.items() if name in names]
        barred = [scope for scope, names in sources.status.admitted.items() if name not in names]
        labels, lists, config_map = found.labels if found else None, sources.readable_lists, process.options.configmap
        return Facts(sources.config, system_ns, labels, lists, config_map=config_map, held=held, barred=barred)

    known_facts = lru_cache(256)(lambda name: facts_about(name, members.get(name)))
    for signal in (sources.changed, sources.status_changed, members.namespaces.updated):
        signal.connect(lambda *_: known_facts.cache_clear())

    async def inquire(route: Route, request: Request) -> Facts:
        config, name = sources.config, request.namespace or ""
        if not concerned(request, config, system_ns):
            return Facts(config, system_ns, config_map=process.options.configmap)
        found = await lookup.find(name, config.by_name.get(route.scope), route.side)
        facts = facts_about(name, found) if not found or found is not members.get(name) else known_facts(name)
        if route.phase == "validate" and validate(request, facts).refusal:
            return replace(facts, settled=await lookup.is_settled(name))
        return facts

    async def listen() -> None:
        # Until then connections are refused, which the API server notices faster than any answer.
        await members.ready.wait()
        await certificate.ready.wait()
        handle = Reviewer(inquire, recorder).handle
        async with listening(handle, address, "--address", certificate.context, auto_decompress=False):
            serving.set()
            await (recorder.run() if recorder else asyncio.Future())

    await together(members.run(), certificate.follow(process.api, system_ns, cert_dir), listen())
