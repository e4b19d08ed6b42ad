"""A minimal webhook on nsgate's HTTP stack. It parses nothing, and always answers with the same patch."""

import asyncio
import base64
import json
import os
import ssl

import uvloop
from aiohttp import web

from nsgate.core.runtime.serving import listening

PATCH = [{"op": "add", "path": "/metadata/labels/" + os.environ["TAG"].replace("/", "~1"), "value": "true"}]
RESPONSE = {"uid": "UID", "allowed": True, "patchType": "JSONPatch"}
RESPONSE["patch"] = base64.b64encode(json.dumps(PATCH).encode()).decode()
REPLY = json.dumps({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": RESPONSE}).encode()


async def tag(request):
    body = await request.content.read()
    # The API server refuses a reply without the request's uid. That is the first uid in a review, and has 36 bytes.
    start = body.index(b'"uid":"') + 7
    return web.Response(body=REPLY.replace(b"UID", body[start : start + 36], 1), content_type="application/json")


async def main():
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(os.environ["PAIR"])
    async with listening(tag, f"127.0.0.1:{os.environ['PORT']}", "PORT", tls):
        await asyncio.Future()


uvloop.run(main())
