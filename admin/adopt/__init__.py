"""The part of `nsgate adopt` that reads a cluster. All rewriting happens offline, in `deploy.adopt`.

`live_operator` reads the objects of a running operator for `--deployment`, and `served_kinds` answers `--discover`.
"""
