"""Private. The keeper updates stored objects and RoleBindings when a namespace joins or leaves a scope.

`main` elects one keeper. `leader` builds that keeper's parts and passes every change of the config or of a namespace on
to them, so start reading there. When a namespace joins a scope, `members` records its new state, `tags` labels its
stored objects, and `grants` creates its RoleBindings. When the namespace opts out, `drains` waits until the operator
has no work left there, and then has the labels (tags) and finally the RoleBindings (grants) removed. `watches` finds
the objects that are written with a wrong tag in between. `status` tells the other processes and the users about all
this, and `certificates` renews the TLS certificates of the webhook and the proxy.
"""
