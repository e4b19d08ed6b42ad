"""`nsgate explain`: why each scope serves a namespace or an object, or does not.

The command tries `for_admin` first, which needs nsgate's config and status. If the caller may not read those,
`for_tenant` answers from what a namespace's own admin can see. `targets` finds the object that was asked about.
"""
