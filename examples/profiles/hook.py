"""A sync hook that gives each enabled namespace a credential, settings and a small service.

It behaves as Kubeflow Pipelines' profile hook does: it indexes its request directly, mints a credential
whenever it is not shown one, and echoes the stored Secret otherwise. It answers both of Metacontroller's
formats, over HTTP (python hook.py 127.0.0.1:8000) or in process (nsgate decorator --hooks hook.py).
"""

import json
import secrets
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

Json = dict[str, Any]


def furniture(namespace: str, stored_secret: Json | None) -> list[Json]:
    def item(api_version: str, kind: str, name: str, **body: Any) -> Json:
        return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}, **body}

    app = {"app": "viewer"}
    container = {"name": "viewer", "image": "nginx", "resources": {"requests": {"cpu": "0.05"}}}
    template = {"metadata": {"labels": app}, "spec": {"containers": [container]}}
    return [
        stored_secret or item("v1", "Secret", "storage", stringData={"key": secrets.token_hex(16)}),
        item("v1", "ConfigMap", "settings", data={"prefix": f"artifacts/{namespace}"}),
        item("apps/v1", "Deployment", "viewer", spec={"selector": {"matchLabels": app}, "template": template}),
        item("v1", "Service", "viewer", spec={"selector": app, "ports": [{"port": 80}]}),
    ]


def sync(request: Json) -> Json:
    parent_key, children_key = ("parent", "children") if "parent" in request else ("object", "attachments")
    meta, children = request[parent_key]["metadata"], request[children_key]
    if meta.get("labels", {}).get("example.com/profile") != "true":
        return {"status": {}, children_key: []}
    wanted = furniture(meta["name"], children["Secret.v1"].get(f"{meta['name']}/storage"))
    counts = [len(children[kind]) for kind in ("Secret.v1", "ConfigMap.v1", "Deployment.apps/v1", "Service.v1")]
    ready = counts == [1, 1, 1, 1] and not children["DestinationRule.networking.istio.io/v1alpha3"]
    return {"status": {"profile-ready": str(ready)}, children_key: wanted}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        reply = sync(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


if __name__ == "__main__":
    host, _, port = sys.argv[1].rpartition(":")
    HTTPServer((host, int(port)), Handler).serve_forever()
