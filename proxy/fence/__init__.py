"""The fence refuses an operator's writes in a namespace of which it sees only a part.

Watches tell `state` what they have sent, and `state` alone decides. For that, `contact` knows when the Pod was heard,
`patience` how long a watch that has ended still counts, and `freshness` whether a create could be a duplicate. `peers`
shares the state with the other proxies. `fence` asks `state` about each write, and `troubles` picks out what lasts long
enough for `nsgate status`.
"""
