"""A Kubernetes client that knows nothing of nsgate."""
