"""Step 2 of an adoption: finds out what the manifests describe. `nsgate audit` reads manifests with these modules too.

`operator.py` is the entry. It finds the operator's `accounts` and `workloads`, learns which `kinds` are namespaced,
and fills in missing `namespaces`. The later steps ask the other modules: `rules` and `roles` read RBAC, `access` says
what an account can do, and `unknown_roles` says where that cannot be told. `own_kinds` tells which custom kinds are the
operator's, and `profile` holds what is known of some operators.
"""
