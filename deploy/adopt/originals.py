"""Saves a running operator's objects as they were before `adopt` changed them, for undoing the adoption.

The functions take each changed object together with the text that it had before the change.
"""

from collections.abc import Mapping
from pathlib import Path

from nsgate.core.model.adoptions import ADOPTION_LABEL
from nsgate.deploy.adopt.manifest import Manifest
from nsgate.deploy.adopt.read.files import read_manifests


def file_of(config_out: Path, adoption: str) -> Path:
    """Returns the path of the saved objects. It ends in .txt, so that `nsgate manifests -f DIRECTORY` skips it."""
    return config_out.with_name(f"{adoption}.before.txt")


def save(file: Path, changed: Mapping[Manifest, str]) -> None:
    """Writes the objects' earlier texts to the file, in place of what the file held."""
    file.write_text("".join(changed.values()), encoding="utf-8")


def add_to_saved(file: Path, changed: Mapping[Manifest, str]) -> None:
    """Adds the objects that a later adoption is the first to change, such as a role that an upgrade has brought.

    A missing file is not created, because these objects alone would not undo the adoption.
    """
    if not file.exists():
        return
    saved = {manifest: manifest.text() for manifest in read_manifests([str(file)])}
    known = {_identity(manifest) for manifest in saved}
    for manifest, before in changed.items():
        if _identity(manifest) not in known and ADOPTION_LABEL not in manifest.labels:
            saved[manifest] = before
    save(file, saved)


def _identity(manifest: Manifest) -> tuple[str, str | None, str]:
    return manifest.kind, manifest.namespace, manifest.name
