"""A script that installs conda-forge packages into a folder: `_fetch.py FOLDER SPEC...`.

`_binaries` runs the script as a separate process, so that rattler's threads end with the download.
"""

import asyncio
import os
import sys

import rattler


async def _fetch(prefix: str, specs: list[str]) -> None:
    gateway = rattler.Gateway(show_progress=True)
    records = await rattler.solve(["conda-forge"], specs, gateway, virtual_packages=rattler.VirtualPackage.detect())
    mebibytes = sum(record.size or 0 for record in records) >> 20
    print(f"Installing {len(records)} packages ({mebibytes} MiB) into {prefix}", file=sys.stderr)
    await rattler.install(records, prefix, show_progress=True)


def _main() -> int:
    try:
        asyncio.run(_fetch(sys.argv[1], sys.argv[2:]))
    except KeyboardInterrupt:
        return 130  # a shell's status for Ctrl-C
    except Exception as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    # rattler's threads cannot be stopped, and one that enters Python while Python shuts down aborts the process.
    os._exit(_main())
