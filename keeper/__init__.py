"""Private. What admission cannot do: tags on stored objects, grants, drains, certificates, status."""
