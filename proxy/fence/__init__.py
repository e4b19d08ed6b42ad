"""The fence refuses an operator's writes in a namespace of which it sees only a part.

Watches tell `state` what they have sent, and `state` alone decides. `peers` shares that with the other proxies.
`fence` asks `state` about each write, and `troubles` picks out what lasts long enough for `nsgate status`.
"""
