"""Corrects the labels that mark objects as being in a scope (tags), on objects that are already stored.

Start at `tagger`. When a namespace joins or leaves a scope, the tagger starts a sweep, which lists that namespace.
When a watch shows an object with a wrong tag, the tagger queues that object. A write that a sweep misses arrives as a
watch event afterwards, so no race needs a timer, and no object is cached. `queues` schedules both kinds of work, and
`patcher` decides and sends each patch. For an operator behind the proxy, `backfills` waits until a sweep is complete
and notes that in `backfill_record`, which the proxy reads in the status.
"""
