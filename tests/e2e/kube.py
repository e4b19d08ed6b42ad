"""A cluster as its user sees it: through kubectl, Helm and nsgate."""

import functools
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

from e2e import images, packages
from nsgate.deploy.sandbox._binaries import find_binaries
from support import ROOT

COMMAND_SECONDS = 600


class Kube:
    """Runs commands against one cluster.

    `loader` is the command that loads a Docker archive into the cluster. `enter` is put before each command line, to
    run it in the network of the tests' own node. On any other cluster, `enter` is empty.
    """

    def __init__(self, folder, kubeconfig, loader, enter=()):
        self.folder = folder
        self.loader = loader
        self.enter = enter
        programs = folder / "bin"
        programs.mkdir()
        nsgate = Path(sys.executable).with_name("nsgate")
        for program in (find_binaries() / "kubectl", packages.helm(), nsgate, nsgate.with_name("kubectl-nsgate")):
            (programs / program.name).symlink_to(program)
        self.variables = {
            **{key: value for key, value in os.environ.items() if not key.startswith(("NSGATE_", "KUBERNETES_"))},
            "PATH": f"{programs}:{os.environ['PATH']}",
            "KUBECONFIG": str(kubeconfig),
            "KUBECACHEDIR": str(folder / "kubectl"),
            **{f"HELM_{kind}_HOME": str(folder / "helm" / kind.lower()) for kind in ("CACHE", "CONFIG", "DATA")},
        }

    def run(self, *command, input=None, check=True, cwd=None):
        """Runs any program with access to the cluster, and returns the CompletedProcess."""
        words = list(map(str, command))
        done = subprocess.run(
            [*self.enter, *words],
            input=input or "",
            env=self.variables,
            cwd=cwd,
            capture_output=True,
            text=True,
            timeout=COMMAND_SECONDS,
        )
        if check and done.returncode:
            # The standard output of kubectl and Helm is not shown, since it may hold a Secret.
            shown = done.stderr if words[0] in ("kubectl", "helm") else done.stdout[-4000:] + done.stderr
            raise AssertionError(f"{shlex.join(words)} ended with status {done.returncode}:\n{shown}")
        return done

    def kubectl(self, *args, input=None, check=True):
        return self.run("kubectl", *args, input=input, check=check).stdout

    def helm(self, *args, input=None, check=True):
        return self.run("helm", *args, input=input, check=check).stdout

    def nsgate(self, *args, input=None, check=True):
        return self.run("nsgate", *args, input=input, check=check)

    def shell(self, script, cwd, check=True):
        """Runs a bash script, which ends at the first command that fails. Returns the CompletedProcess."""
        return self.run("bash", "-e", "-o", "pipefail", "-c", script, cwd=cwd, check=check)

    def get(self, *args):
        """The object that `kubectl get` names, or None if it does not exist."""
        printed = self.kubectl("get", *args, "--ignore-not-found", "--output=json")
        return json.loads(printed) if printed else None

    def items(self, *args):
        """The objects that `kubectl get` lists."""
        return json.loads(self.kubectl("get", *args, "--output=json"))["items"]

    def apply(self, *manifests):
        self.kubectl("apply", "-f", "-", input="\n".join(map(json.dumps, manifests)))

    def load_image(self, archive):
        """Loads the images of a Docker archive onto the cluster's nodes, under their names in the archive."""
        packages.run(*self.loader, archive)

    def build_image(self, tree):
        """Builds and loads nsgate's image from a git working tree, and returns its name."""
        archive = self.folder / "nsgate.tar"
        name = images.build_nsgate(archive, tree)
        self.load_image(archive)
        archive.unlink()
        return name

    @functools.cached_property
    def image(self):
        """The name of nsgate's image, built from this working tree."""
        return self.build_image(ROOT)

    @functools.cached_property
    def busybox(self):
        """The name of an image with a shell, wget and httpd. It sleeps unless it is given a command."""
        self.load_image(images.busybox_archive())
        return images.BUSYBOX
