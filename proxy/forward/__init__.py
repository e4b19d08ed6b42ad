"""Forwarding sends a request to the API server under its caller's token.

`request` carries an ordinary request, and `tunnel` an upgraded connection. A viewer's write goes through `writes`,
which reserves memory in the viewer's `budget`, and asks the fence and the shards before it sends the write.
"""
