"""Forwarding sends a request to the API server under its caller's token.

`request` is the way for an ordinary request, and `tunnel` for an upgraded connection. A viewer's write comes through
`writes`, which takes its memory from the viewer's `budget`, and asks the fence and the shards before it is sent.
"""
