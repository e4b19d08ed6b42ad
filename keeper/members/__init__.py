"""The keeper's part in deciding which namespaces a scope serves.

Every process works out membership for itself, from the config and the namespaces' labels. Three inputs to that come
from the keeper, through the status. `guards` closes a restricted scope while the webhook entry that checks opt-ins is
missing. `demand` finds the namespaces that hold an object of a kind under `holding`. `edits` announces an edit that
moves many members, and holds it back where the scope limits such edits (a brake). On top of membership, `states` tracks
whether each namespace is a member, is leaving (draining) or is out, and nsgate's labels and RoleBindings go by that.
`unserved` warns a tenant about an object in a namespace that the scope does not serve.
"""
