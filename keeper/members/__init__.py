"""The keeper's part in deciding which namespaces a scope serves.

Every process works out membership for itself, from the config and the namespaces' labels. Three inputs to that come
from the keeper, through the status. `guards` closes a restricted scope while its webhook entry is missing. `demand`
finds the namespaces that hold an object of a kind under `holding`. `edits` announces an edit that moves many members,
and holds it back where the scope has a brake. On top of membership, `states` tracks whether each namespace is a member,
is draining or is out, and tags and grants go by that. `unserved` warns a tenant about an object in a namespace that
the scope does not serve.
"""
