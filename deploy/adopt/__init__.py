"""`nsgate adopt`: rewrites an operator's own manifests so that the operator follows a scope. It calls no cluster.

An adoption has six steps. Each has a folder, and `main.py` runs them in this order:

1. `read` turns files, or the objects of a running operator, into a list of `Manifest`s.
2. `identify` finds the operator in them: its ServiceAccounts, its workloads, and which kinds are namespaced.
3. `confine` moves the operator's namespaced rules into roles that nsgate binds only in the scope's namespaces, and
   takes away or limits the rights by which the operator could get out again (routes).
4. `configure` derives the scope from those rules, and merges the scope into the config file.
5. `redirect` points the operator's Pods at the proxy.
6. `report` judges the output, and tells the user what has changed and what to do next.

The steps change the manifests in place, and adopting the output again changes nothing. `options.py` holds the flags,
and `new_objects.py` makes the objects that a step adds. `undo.py` takes an adoption out of the config again, and
`originals.py` saves a running operator's objects for that.
"""
