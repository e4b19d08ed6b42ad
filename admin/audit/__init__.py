"""Private. Says which ServiceAccounts reach further than their work, and how to end that. It writes nothing.

`from_cluster` or `from_manifests` fills an `inventory`, and notes each thing that it could not read as a gap.
`accounts` gives each ServiceAccount its rules, by `access`, and the kinds of its operator, by `work`. `judge` then
reaches a verdict with the table of routes and `adoption`, and `fixes` adds the commands. `report` prints the
`results` as text or JSON, and `page` as HTML. Only `from_cluster` loads a client.
"""
