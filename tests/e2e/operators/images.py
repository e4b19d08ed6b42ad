"""Container images written from files, as Docker archives, with no builder and no base image."""

import hashlib
import io
import json
import platform
import re
import subprocess
import tarfile
import tempfile
from pathlib import Path, PurePosixPath

from interop.operators import CACHE

IMAGES = CACHE / "images"


def write_image(name, files, entrypoint, user="65532:65532", path="/usr/local/bin:/usr/bin:/bin"):
    """Returns the archive of the image `name`. It is written again only when an argument or a file has changed.

    `files` maps paths in the image to text, or to the Path of a file. The shared libraries of programs are added.
    """
    settings = {"Entrypoint": entrypoint, "User": user, "Env": [f"PATH={path}"], "WorkingDir": "/"}
    stem = re.sub(r"[^\w.]+", "-", name)
    archive = IMAGES / f"{stem}@{_fingerprint(files, settings)}.tar"
    if archive.exists():
        return archive
    IMAGES.mkdir(parents=True, exist_ok=True)
    for outdated in IMAGES.glob(f"{stem}@*.tar"):
        outdated.unlink()
    with tempfile.TemporaryDirectory(dir=IMAGES) as scratch:
        layer, unfinished = Path(scratch, "layer.tar"), Path(scratch, "image.tar")
        _write_layer(layer, _libraries_of(files) | files)
        _write_archive(unfinished, name, layer, settings)
        unfinished.rename(archive)
    return archive


def _fingerprint(files, settings):
    described = {
        target: source if isinstance(source, str) else [str(source), source.stat().st_mtime_ns]
        for target, source in files.items()
    }
    return hashlib.sha256(json.dumps([described, settings], sort_keys=True).encode()).hexdigest()[:12]


def _is_elf(source):
    if isinstance(source, str):
        return False
    with source.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def _libraries_of(files):
    """The libraries that the programs among `files` load, each under the path that it has on this machine."""
    programs = [source for source in files.values() if _is_elf(source)]
    # The exit status is ignored: ldd fails for a static program, but still lists what the other programs need.
    # /bin/sh makes sure that the dynamic loader is listed, which ldd omits for a program that loads no library.
    listing = subprocess.run(["ldd", "/bin/sh", *programs], capture_output=True, text=True).stdout
    found = re.findall(r"(/\S+) \(0x", listing)
    return {_without_dots(library): Path(library) for library in found}


def _without_dots(path):
    return str(Path(path).parent.resolve() / Path(path).name) if ".." in path else path


def _write_layer(layer, files):
    folders = {str(parent) for target in files for parent in PurePosixPath(target).parents} - {"/"}
    with tarfile.open(layer, "w") as tar:
        for folder in sorted(folders | {"/tmp"}):
            entry = tarfile.TarInfo(folder.lstrip("/"))
            entry.type = tarfile.DIRTYPE
            entry.mode = 0o1777 if folder == "/tmp" else 0o755
            tar.addfile(entry)
        for target, source in sorted(files.items()):
            _add_file(tar, target.lstrip("/"), source)


def _add_file(tar, name, source):
    entry = tarfile.TarInfo(name)
    entry.mode = 0o755
    with io.BytesIO(source.encode()) if isinstance(source, str) else source.open("rb") as content:
        entry.size = content.seek(0, io.SEEK_END)
        content.seek(0)
        tar.addfile(entry, content)


def _write_archive(archive, name, layer, settings):
    with layer.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    config = {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "config": settings,
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    with tarfile.open(archive, "w") as tar:
        _add_file(tar, "manifest.json", json.dumps(manifest))
        _add_file(tar, "config.json", json.dumps(config))
        _add_file(tar, "layer.tar", layer)
