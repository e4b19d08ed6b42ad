"""A Kubernetes client that knows nothing of scopes.

A caller gets an `Api` from client/, names a kind by kinds.py or finds it by discovery.py, and sends a request, which
returns plain JSON or raises one of errors.py's errors. To follow objects as they change, it runs a watcher from watch/.
On top of those, lease.py elects a leader, events.py writes Events, and applying.py and metadata.py change objects.
resources.py and selector.py check names and selectors, and need no cluster.
"""
