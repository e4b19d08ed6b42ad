"""Spreads a scope's namespaces over an operator's replicas, so that no namespace ever has two writers.

A replica is one Pod of the operator. A gate is a process that decides which replica may write in a namespace. For an
unmodified operator, each proxy is a gate. Each replica of nsgate's controller or decorator is its own gate. A gate lets
a replica write only after it has stored a claim, which names the namespace and the replica. The gates of one operator
share a ConfigMap (`claims`, `shard_map`), in which each keeps its claims and the replicas that it sees (`records`).

When a replica comes or goes, each gate's `coordinator` sees that in the records, and works out the same new
`assignment`. A namespace then moves by the rules of `handover`: the old claim is dropped once no write is in flight,
and only then can the new one be stored. `leadership` and `share` apply all this to the controller and the decorator,
and `nsgate.proxy.sharding` applies it to the proxy.
"""
