"""Private. Rewrites an operator's own manifests so that it follows a scope. Offline.

`main.adopt` reads the earlier `choices` from the scope's file, and finds the operator's `accounts`. `roles` splits
each of their ClusterRoles by `rules` and `kinds`, and `closing` takes the routes out. `places` gives back what an
operator needs outside the members, and `pods` points its Pods at the proxy. `scope` and `drain` derive the config,
which `scope_file` merges into the file. `report` says what came of it.
"""
