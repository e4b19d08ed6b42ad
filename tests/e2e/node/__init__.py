"""A whole Kubernetes node, in Linux namespaces of its own.

`python -m e2e.node` is the node's owner. It writes the node's files into a new folder (`files.py`), makes the
namespaces (`owner.py`), and runs `init.sh` as their first process. `init.sh` starts the daemons, and ends when its
standard input does. The kernel then ends every other process of the node, and the owner removes the folder.

The node's root is an unprivileged user of the machine, and its network has no link to the outside. A client reaches it
by entering its network namespace, which the script `enter` in its folder does.
"""
