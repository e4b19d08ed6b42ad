"""Turns a config into the objects of an install, without a cluster. `nsgate manifests` and `nsgate chart` print them.

Start at `manifests`. It decides which processes the config needs, and collects their rights (`rbac`), their Deployments
(`workloads`), the webhook configurations (`registrations`), the admission policies (`policies`, `confinement` and
`policy_engine`) and the optional objects (`cert_manager` and `extras`). `objects`, `roles` and `policy_objects` build
single objects.

A field that the user can set, such as the image (`values`), is rendered as a placeholder (`slots`). `nsgate manifests`
fills in each placeholder, and `chart` turns each into a Helm template, so both give the same objects.
"""
