"""Sharding spreads a scope's namespaces over the replicas of an unmodified operator.

`leases` gives each replica a Lease of its own, so that all of them lead. From those Leases and from their watches,
`presence` tells which replicas are alive. `shards` gives each live replica a share of the namespaces, together with the
other proxies, and says what it may see and write. `viewers` runs that for each viewer that the config shards.
"""
