"""The proxy shows an unmodified operator its scope as if that were the whole cluster.

`routing` identifies the caller, and chooses the way that a request takes. `view` answers a cluster-wide list or watch.
`forward` sends every other request on under the caller's own token. A write first passes the `fence`, which refuses the
write while the operator sees only a part of the namespace. `sharding` gives each replica of an operator a share of the
namespaces, and a Lease of its own.

`scopes` follows which namespaces each scope serves, and `clients` holds what is remembered of each operator Pod.
`parts` builds what all requests share, and `server` runs the process.
"""
