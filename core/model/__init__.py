"""What nsgate decides, and the formats in which it stores things. Nothing in this package talks to a cluster.

A config starts as text. `configfile` parses the text, `validation` turns mistakes into messages with a file and a line,
and the result is a `config.Config` with its `scope.Scope`s. From a scope, `membership` says which namespaces are in it
(members), `tags` says which label their objects need, `grants` says which RoleBindings a member gets, and `drain` says
when a namespace that has left loses them. `needs` says which processes and rights the whole config takes.

The processes tell each other their results through ConfigMaps, whose formats are in `status`, `published` and
`proxy_reports`. `install` has the names of those objects. The servers, the renderer and the commands all call the same
functions, and so they agree.
"""
