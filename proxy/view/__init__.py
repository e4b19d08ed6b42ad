"""The view answers the cluster-wide lists and watches of a ServiceAccount (a viewer) with the objects of its scope.

`reads` takes the request, and `rights` says in which way the request is answered. A tagged kind takes one request to
the API server, with the scope's label (its tag) as the selector (`tagged_watch`). Any other kind, and every kind of a
sharded viewer, is merged from one request for each namespace (`merged_list`, `merged_watch`).

A merged list is read by `snapshot`. In a merged watch, a `namespace_watch` reads each namespace, and the `outbox` puts
their events in an order that the API server could have sent. `resume` remembers where each client stopped, and
`joining` says which kinds are shown last.
"""
