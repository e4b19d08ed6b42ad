"""Which errors of the event loop reach a process's log. The connections are TLS over a socket pair."""

import asyncio
import socket
import ssl
import threading
import time
from contextlib import suppress
from unittest.mock import Mock

import pytest

from nsgate.core.runtime import process
from support import loopback_tls


@pytest.fixture
def logged(caplog, monkeypatch):
    """Runs a process, and returns the errors in its log."""
    monkeypatch.setattr(process, "gc", Mock())

    def run(main):
        process.run(main)
        return [record.exc_info[1] for record in caplog.records if record.exc_info]

    return run


def connect(protocol):
    """Connects `protocol` to a TLS server in a thread, which sends a greeting and waits for the connection to end."""
    near, far = socket.socketpair()
    server, _ = loopback_tls()
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    client.check_hostname, client.verify_mode = False, ssl.CERT_NONE

    def serve():
        with suppress(OSError), server.wrap_socket(far, server_side=True) as secure:
            secure.sendall(b"hello")
            secure.recv(1)

    threading.Thread(target=serve, daemon=True).start()
    return asyncio.get_running_loop().create_connection(protocol, sock=near, ssl=client, server_hostname="")


def test_a_request_that_is_cancelled_at_any_step_of_its_handshake_logs_no_error(logged):
    async def main():
        for steps in range(1, 10):
            connecting = asyncio.create_task(connect(asyncio.Protocol))
            for _ in range(steps):
                await asyncio.sleep(0)
                time.sleep(0.01)  # a busy process, so the server has answered by the next step
            connecting.cancel()
            with suppress(asyncio.CancelledError):
                transport, _ = await connecting
                transport.abort()

    assert logged(main()) == []


def test_a_fault_of_our_own_on_a_connection_is_logged(logged):
    fault = RuntimeError("the handler is closed")
    lost = asyncio.Event()

    class Faulty(asyncio.Protocol):
        def data_received(self, _):
            raise fault

        def connection_lost(self, _):
            lost.set()

    async def main():
        await connect(Faulty)
        await lost.wait()

    assert logged(main()) == [fault]
