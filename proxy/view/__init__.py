"""The view answers a viewer's cluster-wide lists and watches with the objects of its scope.

`reads` takes the request, and `rights` says how it is answered. A tagged kind takes one request upstream, with the
tag as its selector (`tagged_watch`). Any other kind is merged from one request for each namespace (`merged_list`,
`merged_watch`). There a `namespace_watch` reads each namespace, and the `outbox` puts their events in an order that
the API server could have sent. `resume` remembers where each client stopped.
"""
