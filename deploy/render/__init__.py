"""Turns a config into the objects of an install, without a cluster. `nsgate manifests` and `nsgate chart` print them.

`manifests.py` is the entry. It decides which processes the config needs, and collects their rights from `rbac`, their
Deployments from `workloads`, the webhook's `registrations`, the admission policies of `policies`, `confinement` and
`policy_engine`, and the optional objects of `cert_manager` and `extras`. Wherever one of the install's `values` decides
a field, those modules leave one of the `slots`. `nsgate manifests` fills each slot with its value, and `chart` turns
each into a Helm template, so both give the same objects. `objects`, `roles` and `policy_objects` build single objects.
"""
