"""`nsgate enable` and `nsgate disable`: opting namespaces in to a scope, and out of it.

`move` works out the smallest change of labels or of the scope's ConfigMap of namespace names (its live list), checks on
a copy of the Snapshot that the change has the wanted effect, and then writes it. With `--wait`, `wait` then polls until
nsgate has acted on the change.
"""
