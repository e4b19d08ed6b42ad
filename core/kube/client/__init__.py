"""Requests to an API server, with the connections and credentials that carry them."""
