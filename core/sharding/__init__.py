"""Spreading namespaces over replicas, so that no namespace has two writers."""
