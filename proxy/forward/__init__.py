"""Forwarding sends a request to the API server under its caller's token.

`request` carries an ordinary request, and `tunnel` an upgraded connection. A write by an operator's ServiceAccount (a
viewer) goes through `writes`, which reserves memory in the viewer's `budget`. It refuses a write in a namespace that
the Pod has seen only in part (the fence), or that is outside the Pod's share (its shard).
"""
