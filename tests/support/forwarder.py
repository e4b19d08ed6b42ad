"""A stand-in for the `nsgate` executable. It asks the test process to run the command as a fork.

Its first argument is the Unix socket on which `commands.on_path` listens, and the rest are the command's arguments.
"""

import json
import os
import socket
import sys

# The fork opens this process's own streams, so pipes and redirections work as in any shell.
streams = {name: f"/proc/{os.getpid()}/fd/{number}" for number, name in enumerate(("stdin", "stdout", "stderr"))}
request = {"args": sys.argv[2:], "env": dict(os.environ), "cwd": os.getcwd(), **streams}
with socket.socket(socket.AF_UNIX) as connection:
    connection.connect(sys.argv[1])
    connection.sendall(json.dumps(request).encode() + b"\n")
    sys.exit(int(connection.makefile().readline()))
