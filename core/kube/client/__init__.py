"""Sending requests to a Kubernetes API server.

connect.py reads a Pod's ServiceAccount or a kubeconfig (kubeconfig.py, and sanitise.py for an untrusted one), sets up
TLS (transport.py) and credentials (credentials.py), and returns an `Api` (api.py). Requests are sent in two ways.
`Api` sends them by aiohttp over HTTP/1.1. Code that holds many watches sends its reads through a `Multiplexer`
(multiplex.py) instead, which shares a few HTTP/2 connections (http2.py) and reads their events in batches
(gathering.py). Either way, replies.py turns the answer into an object or an `ApiError`. asyncio_client.py is the bridge
to the library kubernetes_asyncio.
"""
