"""`nsgate audit`: finds ServiceAccounts with wider rights than their work needs, and suggests fixes. It only reads.

1. `from_cluster` or `from_manifests` fills an `inventory`, and notes each thing that it could not read as a gap.
2. `accounts` gives each ServiceAccount its rules, found by `access`, and the kinds it works on, found by `work`.
3. `verdicts` judges each account. `reach` says what its cluster-wide rules allow, and `adoption` what nsgate prevents.
4. `judge` sorts the accounts into the `results`, and `fixes` adds the commands that would confine them.
5. `report` prints the results as text or JSON, and `page` as HTML.

A route is a right with which an account can give itself more rights; `core.model.routes` lists them. An account is
adopted once `nsgate adopt` has confined it to a scope. Only `from_cluster` loads a cluster client.
"""
