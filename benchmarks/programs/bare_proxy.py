"""A minimal proxy on nsgate's HTTP stack. It passes a short request and its reply on, and checks nothing."""

import asyncio
import os
import ssl

import aiohttp
import uvloop
from aiohttp import web

from nsgate.core.runtime.serving import listening


async def main():
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(os.environ["CERT"], os.environ["KEY"])
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=os.environ["CA"]))
    session = aiohttp.ClientSession(os.environ["SERVER"], connector=connector, cookie_jar=aiohttp.DummyCookieJar())

    async def relay(request):
        body = await request.read()
        async with session.request(request.method, request.rel_url, headers=request.headers, data=body) as reply:
            return web.Response(status=reply.status, body=await reply.read())

    async with session, listening(relay, os.environ["RELAY"], "RELAY", tls):
        await asyncio.Future()


uvloop.run(main())
