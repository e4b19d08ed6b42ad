"""Records what the installed nsgate stores: python tests/released/capture.py tests/released/vN

Run it once for each release, with that release installed and a config.yaml in the folder that uses every key.
It uses only the public interface.
"""

import json
import re
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

from nsgate.deploy.sandbox import Sandbox


def stored(folder):
    """Runs a sandbox up to the middle of a drain, and returns the time and the objects that nsgate has stored."""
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
        own = "configmap/nsgate configmap/nsgate-status secret/nsgate-ca-key secret/nsgate-tls secret/far"
        objects = []
        for query in (f"{own} -n nsgate-system", "rolebindings -n team-a"):
            objects += json.loads(box.kubectl("get", "-ojson", *query.split()))["items"]
    return {"at": datetime.now(UTC).isoformat(), "objects": objects}


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    (target / "stored.json").write_text(json.dumps(stored(target), indent=1) + "\n")
