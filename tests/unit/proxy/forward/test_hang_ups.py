"""What a watch or a write raises when a local server hangs up on it, and that a write is not sent twice.

A load balancer does this when its API server is down: it accepts a connection and hangs up. A busy process notices
that late.
"""

import asyncio
import base64
import socket
import struct
import threading
import time
from contextlib import closing, contextmanager, suppress

import pytest
import uvloop

from nsgate.core.kube.client.connect import connect_remote
from nsgate.core.kube.client.kubeconfig import Kubeconfig
from nsgate.core.kube.client.multiplex import Multiplexer
from nsgate.core.kube.client.transport import offering_http2, tls_context
from nsgate.core.kube.errors import NoAnswer
from nsgate.proxy.forward.request import Outgoing, forwarding
from support import loopback_tls


@contextmanager
def hanging_up(handshake, reset):
    """Yields the kubeconfig of a server that closes each connection.

    With `handshake` it completes the TLS handshake first. With `reset` it closes by a TCP reset.
    """
    tls, bundle = loopback_tls()
    tls.set_alpn_protocols(["h2", "http/1.1"])

    def serve():
        with suppress(OSError):
            while True:
                near = listener.accept()[0]
                near.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
                with suppress(OSError):
                    (tls.wrap_socket(near, server_side=True) if handshake else near).close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield Kubeconfig(f"https://127.0.0.1:{listener.getsockname()[1]}", ca=base64.b64decode(bundle), token="t")
        listener.shutdown(socket.SHUT_RDWR)


async def watch(api):
    with closing(Multiplexer(api, offering_http2(tls_context(api.kubeconfig)))) as multiplexer:
        async with multiplexer.watch("/", {}, "*/*", 60):
            pass


async def write(api):
    async with forwarding(api) as forwarder:
        await forwarder.send(Outgoing("POST", "/", {}, b"{}"))


@pytest.mark.parametrize("reset", [False, True])
@pytest.mark.parametrize("handshake", [False, True])
@pytest.mark.parametrize("request_", [watch, write])
def test_a_hang_up_while_connecting_is_no_answer(request_, handshake, reset):
    async def run(kubeconfig):
        loop = asyncio.get_running_loop()
        logged = []
        loop.set_exception_handler(lambda _, context: logged.append(context))

        def be_busy():
            time.sleep(0.003)
            loop.call_soon(be_busy)

        async with connect_remote("test", kubeconfig) as api:
            be_busy()
            for _ in range(5):
                with pytest.raises(NoAnswer):
                    await request_(api)
        return logged

    with hanging_up(handshake, reset) as kubeconfig:
        assert uvloop.run(run(kubeconfig)) == []


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
async def test_a_write_whose_connection_is_lost_is_not_sent_again(method):
    received = []

    async def serve(reader, writer):
        received.append(await reader.readuntil(b"{}"))
        writer.transport.abort()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        kubeconfig = Kubeconfig(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", token="t")
        async with connect_remote("test", kubeconfig) as api, forwarding(api) as forwarder:
            with pytest.raises(NoAnswer):
                await forwarder.send(Outgoing(method, "/", {}, b"{}"))
    assert len(received) == 1
