"""`nsgate plan`: what nsgate would do after a change of the config, a scope's list of namespaces or their labels.

`actions` compares two Snapshots: the current one, and a supposed one that has the change. It lists the actions that
lead from the first to the second. `summary` adds the totals and the warnings. Nothing is written to the cluster.
"""
