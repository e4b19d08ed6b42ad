"""Records what the installed nsgate offers and stores: python tests/released/capture.py tests/released/vN

Run it once for each release, with that release installed and a config.yaml in the folder that uses every key.
It uses only the public interface.
"""

import importlib
import inspect
import json
import re
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

from typer.testing import CliRunner

from nsgate.cli import app
from nsgate.deploy.sandbox import Sandbox

MODULES = ("nsgate.controller", "nsgate.deploy.sandbox")


def run(*args):
    done = CliRunner().invoke(app, list(map(str, args)), env={"COLUMNS": "400", "NO_COLOR": "1"})
    assert done.exit_code == 0, (done.output, done.exception)
    return done.stdout


def flags(*command):
    text = re.sub(r"\x1b\[[0-9;]*m", "", run(*command, "--help"))
    rows = re.findall(r"^│[ *]+(\S.*)", text, re.MULTILINE)
    for row in (each for each in rows if each.startswith("-")):
        for name in (*re.match(r"(-\S+\s+)+", row)[0].split(), *re.findall(r"NSGATE_\w+", row)):
            yield " ".join([*command, name])
    for name in (each.split()[0] for each in rows if "COMMAND [ARGS]" in text and each[0] != "-"):
        yield from flags(*command, name)


def python_names():
    def parameters(title, thing):
        yield title
        for index, each in enumerate(inspect.signature(thing).parameters.values() if callable(thing) else ()):
            place = index if each.kind == each.POSITIONAL_OR_KEYWORD else each.kind.name.lower()
            yield f"{title}({each.name} at {place})"
            if each.default is not each.empty:
                yield f"{title}({each.name}={each.default!r})"

    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            yield from parameters(f"{module.__name__}.{name}", found := getattr(module, name))
            for member in (each for each in dir(found) if not each.startswith("_") and not hasattr(Exception, each)):
                yield from parameters(f"{module.__name__}.{name}.{member}", getattr(found, member))
    fixtures = importlib.import_module("nsgate.deploy.sandbox.fixtures")
    yield from (f"{fixtures.__name__}.{name}" for name in dir(fixtures) if name.startswith("nsgate_"))


def config_keys():
    schema = json.loads(run("schema"))

    def walk(node, at):
        yield from [at, *(f"{at}={value}" for value in node.get("enum", ()))]
        below = [schema["$defs"][node["$ref"].rpartition("/")[2]]] if "$ref" in node else []
        for each in filter(None, [*below, *node.get("anyOf", ()), node.get("items")]):
            yield from walk(each, at)
        for key, each in node.get("properties", {}).items():
            yield from walk(each, f"{at}.{key}")

    return walk(schema, "")


def surface():
    return {"flags": sorted({*flags()}), "python": sorted({*python_names()}), "config": sorted({*config_keys()})}


def stored(folder):
    """What an install holds in the middle of a drain."""
    with Sandbox(folder / "config.yaml", without=["webhook"]) as box:
        box.start("webhook", f"--record={folder / 'recordings'}")
        for step in (
            "create configmap teams -n nsgate-system --from-literal=namespaces=team-*",
            "create namespace team-a",
            "label namespace team-a a=on",
            "create configmap held -n team-a",
            'patch configmap held -n team-a -p {"metadata":{"finalizers":["example.com/x"]}}',
            "label namespace team-a a-",
        ):
            box.kubectl(*step.split())
            time.sleep(3)
        source = folder / "remote"
        source.write_text(re.sub(r"token: .*", "token: made-up", box.kubeconfig.read_text()))
        command = "cluster", "add", "far", f"--from={source}", f"--kubeconfig={box.kubeconfig}"
        subprocess.run([sys.executable, "-m", "nsgate.cli", *command], check=True)
        source.unlink()
        secrets = "secret/nsgate-ca-key secret/nsgate-tls secret/far"
        asked = f"configmap/nsgate configmap/nsgate-status {secrets} -n nsgate-system"
        found = [json.loads(box.kubectl("get", "-ojson", *each.split())) for each in (asked, "rolebindings -n team-a")]
    return {"at": datetime.now(UTC).isoformat(), "objects": [obj for each in found for obj in each["items"]]}


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    (target / "surface.json").write_text(json.dumps(surface(), indent=0) + "\n")
    (target / "stored.json").write_text(json.dumps(stored(target), indent=1) + "\n")
