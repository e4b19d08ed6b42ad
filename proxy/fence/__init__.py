"""The fence refuses an operator's writes in a namespace of which the operator sees only a part.

Lists and watches tell `state` what they have sent, and `state` decides from that, for one operator Pod. It keeps its
records in the types of `watch`, and has three helpers. `contact` knows when the Pod was heard, `patience` how long a
watch that has ended still counts, and `freshness` whether a create could be a duplicate.

`fence` asks `state` about each write. `peers` shares the state with the other proxies, and `troubles` picks out what
lasts long enough for `nsgate status`. docs/internals/fence.md explains the rules.
"""
