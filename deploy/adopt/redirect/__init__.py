"""Step 5 of an adoption: makes the operator's Pods call the proxy in place of the API server.

`pods.py` is the entry, and replaces the server's address and CA. `dns`, `no_proxy` and `egress` then remove what would
keep a Pod from connecting, and `bypasses` warns of what no change to the manifests can mend. All of them yield notes
for the report. A note continues a sentence that begins with the workload, as in "Deployment op" + " has ...".
"""
