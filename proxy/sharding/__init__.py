"""Sharding spreads a scope's namespaces over the replicas of an unmodified operator. A replica is one of its Pods.

`leases` gives each replica a Lease of its own, so that all replicas lead. From those Leases and from the replicas'
watches, `presence` tells which replicas are alive. `shards` agrees with the other proxies on a share of the namespaces
for each live replica, and says what a replica may see and write. `viewers` runs the shards of each viewer that has
`sharded: true`.
"""
