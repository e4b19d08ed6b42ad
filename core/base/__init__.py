"""The building blocks that every other package uses. Nothing here knows of Kubernetes' API or of scopes.

Input comes in through files.py, yamlio.py, jsonio.py and durations.py. Bad input becomes a `Problem` (errors.py), which
users see without a traceback. A running process is a tree of tasks (tasks.py) that take their work from queues
(queue.py), and that log through logs.py.
"""
