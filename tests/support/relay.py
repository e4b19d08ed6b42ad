"""A TCP relay, with which tests break the connections between two processes."""

import itertools
import select
import socket
import threading
from contextlib import suppress

from support.objects import unique


class Relay:
    """A TCP relay on loopback whose connections can be dropped, or made to go silent."""

    def __init__(self, *backends, address=("127.0.0.1", 0)):
        self.backends, self.refusing = list(backends), False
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
                threading.Thread(target=self._carry, args=[self._listener.accept()[0]], daemon=True).start()

    def _carry(self, near):
        backends = self.backends or [("127.0.0.1", 0)]
        with near, suppress(OSError), socket.create_connection(backends[next(self._turn) % len(backends)]) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._links.append(link := {"ends": (near, far), "silent": False})
            while not self.refusing:
                for end in select.select([near, far], [], [])[0]:
                    if not (data := end.recv(1 << 16)):
                        while link["silent"] and end is far and near.recv(1 << 16):
                            pass
                        return
                    if not link["silent"]:
                        (far if end is near else near).sendall(data)


def through(relay, kubeconfig, port):
    """Writes a copy of a kubeconfig that reaches the API server on `port` by way of the relay."""
    copy = kubeconfig.with_name(unique("relayed"))
    copy.write_text(kubeconfig.read_text().replace(f"127.0.0.1:{port}", f"127.0.0.1:{relay.port}"))
    return copy
