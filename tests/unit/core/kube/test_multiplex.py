"""What an API server does not do on demand: throttle, pad its frames, hang up, or speak no HTTP/2."""

import asyncio
import base64
from contextlib import asynccontextmanager, closing

import pytest
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection

from nsgate.core.kube.connect import connect_remote
from nsgate.core.kube.errors import Forbidden, NoAnswer
from nsgate.core.kube.kubeconfig import Kubeconfig
from nsgate.core.kube.multiplex import Multiplexer
from nsgate.core.kube.transport import offering_http2, tls_context
from support import loopback_tls

BODY = bytes(range(256)) * 8192  # past both flow control windows


class Server:
    """A path is the status to answer with. /cut hangs up in mid-reply."""

    def __init__(self):
        self.protocols = []

    async def serve(self, reader, writer):
        self.protocols.append(protocol := writer.get_extra_info("ssl_object").selected_alpn_protocol())
        with closing(writer):
            if protocol == "h2":
                await self.serve_http2(reader, writer)
            elif await reader.read(65536):
                writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 5\r\n\r\nalone")

    async def serve_http2(self, reader, writer):
        h2, unsent, target = H2Connection(H2Configuration(client_side=False)), {}, ""
        h2.initiate_connection()
        while data := await reader.read(65536):
            for event in h2.receive_data(data):
                if isinstance(event, events.RequestReceived):
                    target = dict(event.headers)[b":path"].decode().strip("/?")
                    h2.send_headers(event.stream_id, [(":status", target.replace("cut", "200"))])
                    unsent[event.stream_id] = {"200": BODY, "cut": BODY}.get(target, b"{}")
                elif isinstance(event, events.StreamReset):
                    unsent.pop(event.stream_id, None)
            for number in list(unsent):
                while unsent[number] and h2.local_flow_control_window(number) > 10_100:
                    frame, unsent[number] = unsent[number][:10_000], unsent[number][10_000:]
                    h2.send_data(number, frame, end_stream=not unsent[number], pad_length=len(unsent[number]) % 7)
            writer.write(h2.data_to_send())
            if target == "cut":
                return


@asynccontextmanager
async def multiplexing(*protocols):
    (tls, bundle), server = loopback_tls(), Server()
    tls.set_alpn_protocols(protocols)
    async with await asyncio.start_server(server.serve, "127.0.0.1", 0, ssl=tls) as listening:
        url = f"https://127.0.0.1:{listening.sockets[0].getsockname()[1]}"
        async with connect_remote("test", Kubeconfig(url, ca=base64.b64decode(bundle), token="t")) as api:
            with closing(Multiplexer(api, offering_http2(tls_context(api.kubeconfig)))) as multiplexer:
                yield multiplexer, server


async def body_of(multiplexer, path):
    async with multiplexer.get(path, {}, "*/*") as read:
        chunks = []
        while chunk := await read():
            chunks.append(chunk)
        return b"".join(chunks)


async def test_padded_replies_past_the_window_come_whole_over_one_connection():
    async with multiplexing("h2") as (multiplexer, server):
        assert await asyncio.gather(*(body_of(multiplexer, "/200") for _ in range(3))) == [BODY] * 3
        assert server.protocols == ["h2"]


async def test_replies_that_are_left_unread_give_their_window_back():
    async with multiplexing("h2") as (multiplexer, server):
        for _ in range(10):
            async with multiplexer.get("/200", {}, "*/*") as read:
                assert BODY.startswith(await read())
        assert await body_of(multiplexer, "/200") == BODY
        assert server.protocols == ["h2"]


@pytest.mark.parametrize("status", [401, 429])
async def test_a_refusal_that_may_pass_is_tried_again_alone(status):
    async with multiplexing("h2", "http/1.1") as (multiplexer, _):
        assert await body_of(multiplexer, f"/{status}") == b"alone"


@pytest.mark.parametrize(("path", "error"), [("/403", Forbidden), ("/cut", NoAnswer)])
async def test_a_failure_is_raised_and_the_next_request_works(path, error):
    async with multiplexing("h2", "http/1.1") as (multiplexer, _):
        with pytest.raises(error):
            await body_of(multiplexer, path)
        assert await body_of(multiplexer, "/200") == BODY


async def test_without_http2_each_request_takes_a_connection():
    async with multiplexing("http/1.1") as (multiplexer, _):
        assert [await body_of(multiplexer, "/200") for _ in range(2)] == [b"alone"] * 2
        assert not multiplexer.is_pinging
