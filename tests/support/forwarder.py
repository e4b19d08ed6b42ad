"""A stand-in for the `nsgate` executable, which has the tests run the command as a fork. See `commands.on_path`."""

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
