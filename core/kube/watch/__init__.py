"""Listing and watching a resource, and the caches that a watch keeps current."""
