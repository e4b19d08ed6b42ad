"""Runs a node until Ctrl-C. With --for-parent, it prints "ready FOLDER", and also ends when its standard input does."""

import os
import signal
import sys
import threading

from e2e.node.machine import complaint
from e2e.node.owner import running_node
from nsgate.core.base.errors import Problem

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
HOW_TO_REACH = """\
The node is ready. Ctrl-C removes it.
  Run tests on it:  NSGATE_E2E_NODE={folder} make e2e
  Run a command:    {folder}/enter kubectl get pods -A
  Load an image:    {folder}/load-image ARCHIVE
  Read its logs:    {folder}/logs"""


def _stop(*_):
    for number in SIGNALS:  # a second signal must not interrupt the removal
        signal.signal(number, signal.SIG_IGN)
    sys.exit(0)


def _stop_with_parent():
    os.read(0, 1)
    signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)


def main():
    for_parent = "--for-parent" in sys.argv
    if reason := complaint():
        sys.exit(reason)
    os.umask(0o022)  # the node's user reads what is unpacked
    for number in SIGNALS:
        signal.signal(number, _stop)
    if for_parent:
        threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        with running_node() as folder:
            print(f"ready {folder}" if for_parent else HOW_TO_REACH.format(folder=folder), flush=True)
            threading.Event().wait()
    except Problem as problem:
        sys.exit(str(problem))


main()
