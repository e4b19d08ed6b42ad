"""Images as Docker archives, made with no Docker and no registry."""

import fcntl
import hashlib
import io
import json
import os
import platform
import shutil
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

from e2e.packages import CACHE, cached, debian_tools, fingerprint, run, tool_variables, unpack_debian
from support import ROOT

BUSYBOX = "localhost/busybox:e2e"
PATH = "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
BASE_PACKAGES = ("base-files", "coreutils", "dash", "python3", "python3-venv", "python-is-python3")
CREATED = "2020-01-01T00:00:00Z"  # buildah reuses no layer on top of an image with no date
NGINX_SCRIPT = "echo Welcome to nginx > /tmp/index.html; trap exit TERM; httpd -f -h /tmp & wait"
LIBRARIES = f"/usr/lib/{platform.machine()}-linux-gnu"
# buildah starts itself again with no variables, so its libraries must lie where the loader looks by default.
BUILDAH_MOUNTS = f"""
for folder in /run /var/lib /var/cache; do mount -t tmpfs tmpfs $folder; done
if [ "$LAYERS" != {LIBRARIES} ]; then mount -t overlay -o "ro,lowerdir=$LAYERS" overlay {LIBRARIES}; fi
exec "$@"
"""


def write_archive(archive, name, root, **settings):
    """Writes an image whose one layer is the folder `root`. `settings` are its config, such as Entrypoint."""
    with tempfile.NamedTemporaryFile(dir=archive.parent) as layer, tarfile.open(archive, "w") as image:
        run("tar", "--create", "--numeric-owner", "--file", layer.name, "--directory", root, ".")
        config = {
            "os": "linux",
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "config": {"Env": [PATH], **settings},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.file_digest(layer, 'sha256').hexdigest()}"]},
            "created": CREATED,
            "history": [{"created": CREATED, "created_by": "tar"}],
        }
        manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
        image.add(layer.name, "layer.tar")
        for file, document in {"config.json": config, "manifest.json": manifest}.items():
            content = json.dumps(document).encode()
            entry = tarfile.TarInfo(file)
            entry.size = len(content)
            image.addfile(entry, io.BytesIO(content))


def busybox_archive():
    """The image BUSYBOX, which sleeps unless it is given a command. It is also the node's pause image."""

    def fill(folder):
        programs = folder / "root/bin"
        programs.mkdir(parents=True)
        (folder / "root/tmp").mkdir()
        (folder / "root/tmp").chmod(0o1777)
        busybox = shutil.copy(shutil.which("busybox", path=tool_variables(debian_tools())["PATH"]), programs)
        for applet in set(run(busybox, "--list").split()) - {"busybox"}:
            (programs / applet).symlink_to("busybox")
        write_archive(folder / "image.tar", BUSYBOX, folder / "root", Cmd=["sleep", "2147483647"])

    return cached("busybox", BUSYBOX, fill) / "image.tar"


def nginx_archive():
    """A stand-in for nginx:latest, which the examples name. It serves a page on port 80."""

    def fill(folder):
        command = ["sh", "-c", NGINX_SCRIPT]
        write_archive(folder / "image.tar", "nginx:latest", busybox_archive().with_name("root"), Cmd=command)

    return cached("nginx", NGINX_SCRIPT, fill) / "image.tar"


def _base():
    """A stand-in for the Dockerfile's base: Debian's Python, whose pip installs from the folder /wheels alone."""

    def fill(folder):
        root = folder / "root"
        unpack_debian(BASE_PACKAGES, root)
        run("chroot", root, "/usr/bin/python3", "-m", "compileall", "-q", "/usr/lib")
        variables = [PATH, "PIP_NO_INDEX=1", "PIP_FIND_LINKS=/wheels"]
        write_archive(folder / "image.tar", "localhost/base:e2e", root, Env=variables)

    return cached("base", (BASE_PACKAGES, CREATED), fill)


def _wheels(tree):
    """The wheels that the nsgate in `tree` needs to be built and to run, for the base's Python."""
    project = tomllib.loads((tree / "pyproject.toml").read_text())
    requirements = project["project"]["dependencies"] + project["build-system"]["requires"]
    constraints = tree / "constraints.txt"
    version = (_base() / "root/usr/bin/python3").readlink().name.removeprefix("python")

    def fill(folder):
        flags = "--only-binary=:all:", f"--python-version={version}", f"--constraint={constraints}", f"--dest={folder}"
        run(sys.executable, "-m", "pip", "download", *flags, *requirements)

    return cached("wheels", (requirements, constraints.read_text(), version), fill)


def _buildah(*args):
    """Runs buildah with no network, in a mount namespace of its own. The layers that it builds stay in the cache."""
    store = CACHE / "buildah"
    store.mkdir(exist_ok=True)
    variables = {**tool_variables(debian_tools()), "TMPDIR": "/run"}
    libraries = [folder for folder in variables["LD_LIBRARY_PATH"].split(":") if Path(folder).is_dir()]
    variables["LAYERS"] = ":".join([*libraries, LIBRARIES])
    namespaces = "unshare", "--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"
    storage = f"--root={store}", "--runroot=/run/buildah", "--storage-driver=overlay"
    policy = f"--signature-policy={debian_tools()}/etc/containers/policy.json"
    verb, *rest = args
    with (CACHE / "buildah.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        command = *namespaces, "sh", "-ec", BUILDAH_MOUNTS, "sh", "buildah", *storage, verb, policy, *rest
        return run("setpriv", "--pdeathsig=KILL", *command, env=variables)


def build(name, dockerfile, context, archive, *flags, tree=ROOT):
    """Builds a Dockerfile, which may start from any image that was built here, and writes the image to `archive`."""
    wheels = f"--volume={_wheels(tree)}:/wheels:ro"
    options = "--layers", "--isolation=chroot", "--pull-never", "--format=docker", wheels
    _buildah("build", *options, *flags, f"--file={dockerfile}", f"--tag={name}", context)
    Path(archive).unlink(missing_ok=True)
    _buildah("push", name, f"docker-archive:{archive}:{name}")


def _source_files(tree):
    listed = run("git", "-C", tree, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")
    return [file for file in sorted(listed) if (tree / file).is_file() and not file.startswith(("tests/", "docs/"))]


def build_nsgate(archive, tree=ROOT):
    """Builds deploy/Dockerfile from a git working tree. Returns the image's name, tagged with a hash of the source."""
    files = _source_files(tree)
    name = f"localhost/nsgate:{fingerprint([(file, (tree / file).read_bytes()) for file in files])}"
    base = _buildah("pull", "--quiet", f"docker-archive:{_base() / 'image.tar'}").strip()
    # The copy leaves out what git ignores, so that files left by a test invalidate no cached layer.
    with tempfile.TemporaryDirectory() as context:
        for file in files:
            os.makedirs(Path(context, file).parent, exist_ok=True)
            shutil.copy2(tree / file, Path(context, file))
        build(name, Path(context, "deploy/Dockerfile"), context, archive, f"--build-arg=BASE={base}", tree=tree)
    return name
