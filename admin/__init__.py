"""The work behind the commands that a person runs against a cluster. `cli` holds their flags, and prints the results.

Each file or folder is named after its command, except two that the commands share: `reading` reads an install, and
`removal` holds the steps of `prune` and `uninstall`. A command runs with the rights of whoever starts it, and decides
with the same functions of `core.model` that nsgate's processes use.
"""
