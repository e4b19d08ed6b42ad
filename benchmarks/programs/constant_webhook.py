"""The limit for any aiohttp webhook: it reads the review, parses nothing, and always sends the same patch."""

import base64
import json
import os
import ssl

import uvloop
from aiohttp import web

PATCH = [{"op": "add", "path": "/metadata/labels/" + os.environ["TAG"].replace("/", "~1"), "value": "true"}]
RESPONSE = {"uid": "UID", "allowed": True, "patchType": "JSONPatch"}
RESPONSE["patch"] = base64.b64encode(json.dumps(PATCH).encode()).decode()
REPLY = json.dumps({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": RESPONSE}).encode()


async def tag(request):
    body = await request.read()
    # The API server refuses a reply without the request's uid, which is the first in a review.
    start = body.index(b'"uid":"') + 7
    return web.Response(body=REPLY.replace(b"UID", body[start : start + 36], 1), content_type="application/json")


tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(os.environ["PAIR"])
app = web.Application()
app.router.add_post("/tag", tag)
port = int(os.environ["PORT"])
web.run_app(app, host="127.0.0.1", port=port, ssl_context=tls, access_log=None, loop=uvloop.new_event_loop())
