"""The `Multiplexer`, which shares HTTP/2 connections among requests, against a small TLS server.

The server does what an API server cannot be made to do: throttle, pad its frames, hang up, send GOAWAY, or speak no
HTTP/2.
"""

import asyncio
import base64
import json
from contextlib import asynccontextmanager, closing, suppress

import aiohttp
import pytest
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from hyperframe.frame import GoAwayFrame

from nsgate.core.kube.client import http2
from nsgate.core.kube.client.connect import connect_remote
from nsgate.core.kube.client.kubeconfig import Kubeconfig
from nsgate.core.kube.client.multiplex import Multiplexer
from nsgate.core.kube.client.transport import offering_http2, tls_context
from nsgate.core.kube.errors import ApiError, Forbidden, NoAnswer
from support import loopback_tls

BODY = bytes(range(256)) * 8192  # past both flow control windows
LONG_REFUSAL = json.dumps({"padding": "x" * len(BODY), "message": "the cause"}).encode()


class Server:
    """Serves both versions of HTTP.

    Over HTTP/2, a path is the status to answer with, or one of the faults of `Http2Peer`. Over HTTP/1.1, the reply is
    always 200 with the body "alone", which for /cut and /endless is shorter than its Content-Length.
    """

    def __init__(self):
        self.protocols = []  # the protocol of each connection
        self.requests = []  # the number of the connection, and the path
        self.ended = asyncio.Queue()  # the number of each connection that has ended
        self.cancelled = asyncio.Event()  # the client has reset a stream
        self.refusals = 3  # how often /refused is refused

    async def serve(self, reader, writer):
        number = len(self.protocols)
        protocol = writer.get_extra_info("ssl_object").selected_alpn_protocol()
        self.protocols.append(protocol)
        with closing(writer), suppress(ConnectionError):
            if protocol == "h2":
                await Http2Peer(self, number, writer).serve(reader)
            else:
                await self.serve_http1(reader, writer)
        self.ended.put_nowait(number)

    async def serve_http1(self, reader, writer):
        request = await reader.read(65536)
        length = 100 if request.startswith((b"GET /cut", b"GET /endless")) else 5
        writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\nalone" % length)
        if request.startswith(b"GET /endless"):
            await reader.read()
            self.cancelled.set()


class Http2Peer:
    """The server's end of one HTTP/2 connection.

    /cut hangs up in mid-reply, and /endless never ends its reply. /goaway is the last stream that the connection takes.
    /overloaded sends a GOAWAY with an error, and hangs up. /refused is reset as a stream that was not processed.
    After /mute, the connection stays open and sends nothing more.
    """

    def __init__(self, server, number, writer):
        self.server, self.number, self.writer = server, number, writer
        self.h2 = H2Connection(H2Configuration(client_side=False))
        self.unsent = {}  # by stream, the rest of its body
        self.going_away = self.hanging_up = self.mute = False

    async def serve(self, reader):
        self.h2.initiate_connection()
        while not self.hanging_up and (data := await reader.read(65536)):
            if self.mute:
                continue
            for event in self.h2.receive_data(data):
                if isinstance(event, events.RequestReceived) and not self.going_away:
                    self.answer(event.stream_id, dict(event.headers)[b":path"].decode().strip("/?"))
                elif isinstance(event, events.StreamReset):
                    self.unsent.pop(event.stream_id, None)
                    self.server.cancelled.set()
            self.send_bodies()

    def answer(self, stream, target):
        self.server.requests.append((self.number, target))
        self.hanging_up = target in ("cut", "overloaded")
        self.mute = target == "mute"
        if target in ("goaway", "overloaded"):
            self.going_away = True
            code = ErrorCodes.ENHANCE_YOUR_CALM if target == "overloaded" else ErrorCodes.NO_ERROR
            # The frame is made by hand, because h2 sends nothing more after a GOAWAY of its own.
            goaway = GoAwayFrame(last_stream_id=stream, error_code=code)
            self.writer.write(self.h2.data_to_send() + goaway.serialize())
        if target == "refused" and self.server.refusals:
            self.server.refusals -= 1
            self.h2.reset_stream(stream, ErrorCodes.REFUSED_STREAM)
            return
        status = target if target.isdigit() else "200"
        self.h2.send_headers(stream, [(":status", status)])
        if target in ("endless", "mute"):
            self.h2.send_data(stream, b"start")
        else:
            self.unsent[stream] = {"200": BODY, "422": LONG_REFUSAL}.get(status, b"{}")

    def send_bodies(self):
        """Sends as much as flow control allows, in frames of 10,000 bytes with a few bytes of padding."""
        for stream in list(self.unsent):
            while self.unsent[stream] and self.h2.local_flow_control_window(stream) > 10_100:
                frame, rest = self.unsent[stream][:10_000], self.unsent[stream][10_000:]
                self.unsent[stream] = rest
                self.h2.send_data(stream, frame, end_stream=not rest, pad_length=len(rest) % 7)
        self.writer.write(self.h2.data_to_send())


@asynccontextmanager
async def multiplexing(*protocols):
    """Yields a multiplexer and its `Server`, which offers these protocols."""
    tls, bundle = loopback_tls()
    server = Server()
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


async def test_after_a_goaway_earlier_streams_finish_and_later_ones_move_to_a_new_connection():
    async with multiplexing("h2") as (multiplexer, server):
        bodies = await asyncio.gather(*(body_of(multiplexer, path) for path in ("/200", "/goaway", "/200", "/200")))
        assert bodies == [BODY] * 4
        assert server.requests == [(0, "200"), (0, "goaway"), (1, "200"), (1, "200")]


async def test_a_connection_that_goes_away_takes_no_new_stream_and_closes_after_its_last():
    async with multiplexing("h2") as (multiplexer, server), asyncio.timeout(30):
        async with multiplexer.watch("/endless", {}, "*/*", 60) as read:
            assert await body_of(multiplexer, "/goaway") == BODY
            assert await body_of(multiplexer, "/200") == BODY
            assert await read() == b"start"
            assert server.ended.empty()
        assert await server.ended.get() == 0
        assert server.requests == [(0, "endless"), (0, "goaway"), (1, "200")]


async def test_a_connection_that_answers_no_ping_is_given_up(monkeypatch):
    monkeypatch.setattr(http2, "_PING_SECONDS", 3600)
    async with multiplexing("h2") as (multiplexer, _), multiplexer.watch("/mute", {}, "*/*", 60) as read:
        assert await read() == b"start"
        monkeypatch.setattr(http2, "_PING_SECONDS", 0.01)
        multiplexer._connections[0]._ping()
        with pytest.raises(NoAnswer, match=r"silent for 0\.01 s after a ping"):
            await read()


async def test_a_refused_stream_is_sent_again():
    async with multiplexing("h2") as (multiplexer, server):
        assert await body_of(multiplexer, "/refused") == BODY
        assert server.requests == [(0, "refused")] * 4


async def test_a_server_that_refuses_every_stream_is_given_up_at_the_time_limit():
    async with multiplexing("h2") as (multiplexer, server):
        assert await body_of(multiplexer, "/200") == BODY
        server.refusals = 10_000
        with pytest.raises(NoAnswer, match=r"timed out; the server turned the request away \d+ times"):
            async with multiplexer.watch("/refused", {}, "*/*", 1):
                pytest.fail("the stream was refused")
        assert len(server.requests) < 20


@pytest.mark.parametrize(
    ("path", "message"),
    [("/overloaded", "GOAWAY with ENHANCE_YOUR_CALM"), ("/403", "403: Forbidden"), ("/422", "422: the cause")],
)
async def test_an_error_names_its_cause(path, message):
    async with multiplexing("h2") as (multiplexer, _):
        with pytest.raises(ApiError, match=message):
            await body_of(multiplexer, path)


@pytest.mark.parametrize("protocol", ["h2", "http/1.1"])
@pytest.mark.parametrize("error", [ConnectionAbortedError, TimeoutError, aiohttp.ClientConnectionResetError])
async def test_the_callers_own_error_is_not_taken_for_the_servers(protocol, error):
    """The proxy cuts off a client that does not read by raising such an error while it reads a watch."""
    async with multiplexing(protocol) as (multiplexer, _):
        with pytest.raises(error, match="the client does not read"):
            async with multiplexer.watch("/endless", {}, "*/*", 60):
                raise error("the client does not read")


@pytest.mark.parametrize("protocol", ["h2", "http/1.1"])
async def test_a_reader_that_stalls_is_cut_off_at_the_time_limit(protocol):
    async with multiplexing(protocol) as (multiplexer, server), multiplexer.watch("/endless", {}, "*/*", 1) as read:
        await asyncio.wait_for(server.cancelled.wait(), 10)
        with pytest.raises(NoAnswer, match="timed out"):
            await read()


@pytest.mark.parametrize(("path", "message"), [("/cut", "not completed"), ("/endless", "timed out")])
async def test_a_body_that_fails_to_arrive_is_no_answer(path, message):
    async with multiplexing("http/1.1") as (multiplexer, _):
        with pytest.raises(NoAnswer, match=message):
            await multiplexer._api.call("GET", path, seconds=1)


async def test_an_unused_connection_closes_and_the_next_request_gets_a_new_one(monkeypatch):
    monkeypatch.setattr(http2, "_PING_SECONDS", 1)
    async with multiplexing("h2") as (multiplexer, server):
        assert await body_of(multiplexer, "/200") == BODY
        assert await server.ended.get() == 0
        assert await body_of(multiplexer, "/200") == BODY
