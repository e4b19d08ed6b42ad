"""A script that imports nsgate's libraries once, and then forks to run the `nsgate` command. See `commands`.

It reads one JSON request from each line of stdin, and writes one JSON reply to stdout:

    {"args", "env", "cwd", "timings", "stdin", "stdout", "stderr"}   starts a command, and returns its pid
    {"poll": pid}                                                    returns the exit status, or null while it runs

When stdin closes, however the tests ended, the script kills the commands that still run.
"""

import atexit
import dataclasses
import gc
import importlib
import json
import os
import pkgutil
import runpy
import signal
import sys

# Importing a process's own package would register its metrics in all the others.
PRELOADED_PACKAGES = ("nsgate.admin", "nsgate.core", "nsgate.deploy.adopt", "nsgate.deploy.render")
PRELOADED = (
    "aiohttp.web",
    "cryptography.x509",
    "kubernetes_asyncio.client",
    "kubernetes_asyncio.config",
    "nsgate.cli",
    "rich.console",
    "rich.table",
)
_exit_status = []  # holds the command's exit status once it has called sys.exit


def serve():
    """Answers requests. Only a forked child returns, with the request that it is to run."""
    running = set()
    for request in map(json.loads, sys.stdin):
        if "poll" in request:
            ended, status = os.waitpid(request["poll"], os.WNOHANG)
            running.discard(ended)
            reply = os.waitstatus_to_exitcode(status) if ended else None
        else:
            reply = os.fork()
            if reply == 0:
                return request
            running.add(reply)
        print(json.dumps(reply), flush=True)
    for pid in running:
        os.kill(pid, signal.SIGKILL)
    os._exit(0)


def set_timing(name, value):
    """Replaces a constant such as "package.module:SECONDS", or a field such as "package.module:TIMINGS.settle"."""
    module_name, _, target = name.partition(":")
    constant, _, field = target.partition(".")
    current = pkgutil.resolve_name(f"{module_name}:{constant}")  # which fails if the constant has been renamed
    setattr(sys.modules[module_name], constant, dataclasses.replace(current, **{field: value}) if field else value)


def become_command(request):
    """Gives this process the files, folder, environment and arguments of the request, and runs `nsgate`."""
    os.setsid()
    appending = os.O_WRONLY | os.O_APPEND
    for number, (name, mode) in enumerate({"stdin": os.O_RDONLY, "stdout": appending, "stderr": appending}.items()):
        opened = os.open(request[name], mode)
        os.dup2(opened, number)
        os.close(opened)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    for name, value in request["timings"].items():
        set_timing(name, value)
    sys.argv[1:] = request["args"]
    try:
        runpy.run_module("nsgate.cli", run_name="__main__")
    except SystemExit as ending:
        _exit_status.append(1 if isinstance(ending.code, str) else ending.code or 0)
        raise


def exit_early():
    """Exits without freeing the modules, which would take a third of a short command's CPU.

    This is the last exit hook, so the threads have been joined and the other hooks have run.
    """
    if _exit_status:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(_exit_status[0])


if __name__ == "__main__":
    atexit.register(exit_early)  # first, so that it runs last
    for module in PRELOADED:
        importlib.import_module(module)
    for package in PRELOADED_PACKAGES:
        for found in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
            importlib.import_module(found.name)
    gc.freeze()  # or each child's collector would touch, and so copy, all of this memory
    become_command(serve())
