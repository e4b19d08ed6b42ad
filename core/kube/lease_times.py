"""The times of leader election, which are client-go's. The gates of shards keep to them too."""

DURATION = 15  # others wait this long after the last renewal that they saw
DEADLINE = 10.0  # the leader stops this long after the last renewal that it began
RETRY = 2.0
