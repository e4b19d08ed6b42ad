"""Saves a running operator's objects as they were before `adopt` changed them, for undoing the adoption.

`texts_before` holds each of the operator's objects, with the text that the object had before this run of `adopt`.
"""

from collections.abc import Mapping
from pathlib import Path

from nsgate.core.model.adoptions import ADOPTION_LABEL
from nsgate.deploy.adopt.manifest import Manifest
from nsgate.deploy.adopt.read.files import read_manifests


def file_of(config_out: Path, adoption: str) -> Path:
    """Returns the path of the saved objects. It ends in .txt, so that `nsgate manifests -f DIRECTORY` skips it."""
    return config_out.with_name(f"{adoption}.before.txt")


def save(file: Path, texts_before: Mapping[Manifest, str]) -> None:
    """Saves the objects that a first adoption has changed, in place of what the file held."""
    texts = [text for manifest, text in texts_before.items() if manifest.has_changed]
    if texts:
        file.write_text("".join(texts), encoding="utf-8")


def add_to_saved(file: Path, texts_before: Mapping[Manifest, str]) -> None:
    """Adds the objects that a later adoption is the first to change, such as a role that an upgrade has brought.

    The file may hold objects that another operator's adoption had added. Those that have gone since are dropped.
    """
    in_cluster = {_identity(manifest) for manifest in texts_before}
    texts = {}
    for saved in read_manifests([str(file)]):
        if ADOPTION_LABEL not in saved.labels or _identity(saved) in in_cluster:
            texts[_identity(saved)] = saved.text()
    for manifest, text in texts_before.items():
        if manifest.has_changed and ADOPTION_LABEL not in manifest.labels:
            texts.setdefault(_identity(manifest), text)
    file.write_text("".join(texts.values()), encoding="utf-8")


def _identity(manifest: Manifest) -> tuple[str, str | None, str]:
    return manifest.kind, manifest.namespace, manifest.name
