"""Installs conda-forge packages into a folder. A process of its own, so its threads end with the download."""

import asyncio
import sys

import rattler


async def _fetch(prefix: str, specs: list[str]) -> None:
    gateway = rattler.Gateway(show_progress=True)
    records = await rattler.solve(["conda-forge"], specs, gateway, virtual_packages=rattler.VirtualPackage.detect())
    size = sum(record.size or 0 for record in records) >> 20
    print(f"Installing {len(records)} packages ({size} MiB) into {prefix}", file=sys.stderr)
    await rattler.install(records, prefix, show_progress=True)


if __name__ == "__main__":
    try:
        asyncio.run(_fetch(sys.argv[1], sys.argv[2:]))
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        sys.exit(str(error))
