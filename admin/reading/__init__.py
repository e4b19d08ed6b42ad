"""How the commands read a cluster.

A command gets an `Installed`, which is a connection and the name of nsgate's namespace. Most commands then take a
`Snapshot` of the config, the status and all namespaces. The other modules each read one more thing on demand.
"""
