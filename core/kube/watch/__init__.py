"""Keeping a local copy of objects that are stored in the API server.

A `Watcher` (watcher.py) lists its target a page at a time (pager.py), and then watches it (request.py) and decodes each
event (decoding.py). It hands every object to a sink, which is usually a `Store` (store.py), and the store tells its
listeners what has changed. For the controller and the decorator, a `Cache` (cache.py) runs one watcher for the whole
cluster or one for each namespace. Its stores hold objects compressed (entry.py), and show the process's own writes at
once (write_through.py).
"""
