"""The files of PostgreSQL, for the database images that CloudNativePG and Zalando's operator run."""

import shutil
from pathlib import Path

from interop.operators import conda_install

MAJOR = 17
_NEVER_READ = {"include", "conda-meta", "man", "doc", "terminfo", "locale", "pkgconfig"}


def prefix():
    return conda_install(f"postgresql-{MAJOR}", f"postgresql={MAJOR}")


def files_under(folder):
    """The files that an image needs of a conda prefix. They keep their paths, which are compiled into the programs."""
    files = {}
    for file in folder.rglob("*"):
        is_needed = file.suffix != ".a" and not _NEVER_READ & set(file.relative_to(folder).parts[:2])
        # Libraries are left out, as `write_image` adds those that the programs load.
        is_library = file.parent == folder / "lib" and file.name.startswith("lib")
        if file.is_file() and is_needed and not is_library:
            files[str(file)] = file
    return files


def system_files(uid):
    """What initdb and pg_ctl need of a system."""
    return {
        "/bin/sh": Path(shutil.which("sh")),
        "/bin/locale": Path(shutil.which("locale")),
        "/etc/passwd": f"postgres:x:{uid}:{uid}::/tmp:/bin/sh\n",
    }
