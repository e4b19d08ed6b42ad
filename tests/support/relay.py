"""A TCP relay, with which tests break the connections between two processes."""

import itertools
import select
import socket
import threading
from contextlib import suppress

from support.objects import unique

_READ_BYTES = 1 << 16


class Relay:
    """A TCP relay on loopback whose connections can be dropped, or made to go silent.

    New connections go to each of `backends` in turn. While `refusing` is true, a new connection is closed at once.
    """

    def __init__(self, *backends, address=("127.0.0.1", 0)):
        self.backends = list(backends)
        self.refusing = False
        self._listener = socket.create_server(address)
        self.port = self._listener.getsockname()[1]
        self._links = []
        self._turn = itertools.count()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.drop()

    def drop(self):
        """Closes every open connection."""
        for link in self._links:
            for end in link["ends"]:
                with suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)

    def silence(self):
        """Keeps every open connection open, and discards its bytes from now on."""
        for link in self._links:
            link["silent"] = True

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._carry, args=[client], daemon=True).start()

    def _carry(self, client):
        """Connects to the next backend, and copies bytes both ways until one side closes."""
        backends = self.backends or [("127.0.0.1", 0)]  # with no backend, the connection is refused
        backend = backends[next(self._turn) % len(backends)]
        with client, suppress(OSError), socket.create_connection(backend) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            link = {"ends": (client, server), "silent": False}
            self._links.append(link)
            while not self.refusing:
                readable, _, _ = select.select([client, server], [], [])
                for end in readable:
                    data = end.recv(_READ_BYTES)
                    if not data:
                        # On a silent link, the client must not learn that the server has closed.
                        while link["silent"] and end is server and client.recv(_READ_BYTES):
                            pass
                        return
                    if not link["silent"]:
                        other_end = server if end is client else client
                        other_end.sendall(data)


def through(relay, kubeconfig, port):
    """Writes a copy of a kubeconfig that reaches the API server on `port` by way of the relay."""
    copy = kubeconfig.with_name(unique("relayed"))
    copy.write_text(kubeconfig.read_text().replace(f"127.0.0.1:{port}", f"127.0.0.1:{relay.port}"))
    return copy
