"""Step 3 of an adoption: cuts the operator's rights down to its scope. No account gains a right.

`steps.py` is the entry. `split_roles` divides each of the operator's ClusterRoles into a part that stays cluster-wide
and a part that is bound only in the scope's namespaces (members). From both, `close_routes` takes the rights that lead
out of the scope (routes). A role that cannot be edited is replaced, by `substitute_roles` and `aggregation`.
`outside_members` gives back the little that an operator needs elsewhere, and `delegation` tells whether admission
policies must check the bindings that the operator writes. `webhooks` runs after step 4, as it needs the scope.
"""
