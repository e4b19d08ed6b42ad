"""Sharding spreads a scope's namespaces over the replicas of an operator.

`replicas` knows which replicas are alive, and what each may see and write. `leases` lets every replica lead.
"""
