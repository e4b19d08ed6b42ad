"""Private. Rewrites an operator's own manifests so that it follows a scope. Offline."""
