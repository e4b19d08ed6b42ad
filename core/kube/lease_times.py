"""The times of leader election in seconds, which are client-go's defaults.

lease.py keeps to them, and so does the handover of shards. They have a module of their own so that handover.py,
which does no I/O, need not import a client.
"""

DURATION = 15  # Other processes wait this long after the last renewal that they saw.
DEADLINE = 10.0  # The leader stops this long after it began its last successful renewal.
RETRY = 2.0  # A process tries to take or renew the Lease this often.
