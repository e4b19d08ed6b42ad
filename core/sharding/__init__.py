"""Spreads a scope's namespaces over an operator's replicas, so that no namespace ever has two writers.

A replica is one Pod of the operator. A gate is a process that lets replicas write: each proxy, for an unmodified
operator, or each replica of nsgate's own controller and decorator, for itself. The gates of one operator share a
ConfigMap (`claims`, `shard_map`), in which each keeps a record of the live replicas and of its claims (`records`).

When a replica comes or goes, each gate's `coordinator` sees that in the records, and works out the same new
`assignment`. A namespace then moves by the rules of `handover`: the old claim is dropped once no write is in flight,
and only then can the new one be stored. `leadership` and `share` apply all this to the controller and the decorator,
and `nsgate.proxy.sharding` applies it to the proxy.
"""
