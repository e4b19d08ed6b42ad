"""How the keeper tells other processes and people what it knows.

A part whose state has changed calls `touch` on the `writer`, which then collects every part's entries and problems and
patches the ConfigMap nsgate-status. `sources` supplies the entries that copy the config, and `failures` turns a part's
errors into problems. `events` tells a namespace's tenants by Kubernetes Events.
"""
