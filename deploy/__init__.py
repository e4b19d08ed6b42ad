"""Produces what is applied to a cluster, and holds the files that ship with nsgate. Only `sandbox` is public.

`render` turns a config into the objects of an install, or into a Helm chart. `adopt` rewrites an operator's own
manifests so that the operator follows a scope. Neither calls a cluster. `sandbox` runs a local control plane to try
their output on. `make base` renders `config.yaml` into the folders `base` and `chart`.
"""
