"""How the sandbox chooses ports for its servers."""

import socket

from nsgate.deploy.sandbox._plane import HOST, free_port


def test_a_port_is_not_given_out_again_while_its_server_starts():
    ports = [free_port() for _ in range(600)]
    assert len(set(ports)) == len(ports)
    for port in ports:
        socket.create_server((HOST, port)).close()
