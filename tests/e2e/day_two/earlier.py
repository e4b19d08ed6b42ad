"""The release that the changelog's "When you upgrade" starts from, built from git history."""

import sys

from e2e import images
from e2e.packages import cached, run
from support import ROOT

COMMIT = "b8def2ad27bff5cb8135dc96d2d6290645962748"


def _built():
    """The cached folder with that release's image and virtual environment."""

    def fill(folder):
        tree = folder / "tree"
        tree.mkdir()
        run("git", "-C", ROOT, "archive", f"--output={folder / 'tree.tar'}", COMMIT)
        run("tar", "--extract", "--file", folder / "tree.tar", "--directory", tree)
        run("git", "init", tree)  # an image is built from the files that git does not ignore
        (folder / "image-name").write_text(images.build_nsgate(folder / "image.tar", tree))
        run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
        pip = sys.executable, "-m", "pip", f"--python={folder / 'venv'}"
        run(*pip, "install", f"--constraint={tree / 'constraints.txt'}", tree)

    return cached("release", COMMIT, fill)


def command():
    """That release's `nsgate`."""
    return _built() / "venv/bin/nsgate"


def load_image(kube):
    """Gives the cluster that release's image, and returns its name."""
    kube.load_image(_built() / "image.tar")
    return (_built() / "image-name").read_text()
