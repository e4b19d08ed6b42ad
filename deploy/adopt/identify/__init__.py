"""Step 2 of an adoption: finds out what the manifests describe. `nsgate audit` reads manifests with these modules too.

`operator.py` is the entry. It finds the operator's `accounts` and `workloads`, learns which `kinds` are namespaced,
and fills in missing `namespaces`. The later steps ask the other modules: `rules` and `roles` read RBAC, `access` says
what an account can do, `own_kinds` tells which custom kinds are the operator's, and `profile` knows some operators.
"""
