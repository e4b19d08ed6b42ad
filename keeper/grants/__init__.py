"""Keeps the grants: the RoleBindings that give an operator its rights in the namespaces that a scope serves.

`reconciler` watches RoleBindings, and queues a namespace when its bindings or its state change. For each such
namespace, `bindings` creates, repairs or deletes the RoleBindings. `record` works out in which namespaces the grants
are complete, which the proxy reads in the status. Separately, `confinement` checks that no adopted operator has
regained its cluster-wide rights.
"""
