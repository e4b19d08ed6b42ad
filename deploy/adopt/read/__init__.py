"""Step 1 of an adoption: gets the operator's manifests.

`files.py` reads YAML and JSON as kubectl does, and checks each object against `schemas.py`. For `--deployment`,
`live.py` picks the operator's objects out of a cluster's, and `managers.py` tells which tool installed them.
"""
