"""What all of nsgate's processes share, between the pure decisions of `core.model` and the API server.

A process starts in `process.serve`, with its `options`. That connects to the cluster, starts the health endpoints of
`serving`, and has `sources` follow the config, the ConfigMaps that list namespaces (live lists) and the status.
`members` combines those with a watch on Namespaces into each scope's namespaces (members), and `served` adds those that
are still leaving (draining). So when a namespace gets its label, `Members.moved` and then `Served.moved` tell the
process to start working there. In the controller and the decorator, a `scoped_cache` then watches that namespace, and a
`reconciler` works through its objects.

The other modules are lookups and writes that several processes and commands need, such as what a drain waits for
(`blockers`), and whether an account has a right (`access`).
"""
