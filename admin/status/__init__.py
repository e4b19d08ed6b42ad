"""`nsgate status`: what each scope is doing, and what is wrong with the install.

`report` builds the answer from one Snapshot of the cluster. `diagnose` lists the checks and runs them in turn. Each
check yields Findings, which are a problem and its fix. The other modules hold the checks, one subject in each.
"""
