"""A sync hook that gives each enabled namespace a credential, settings and a small service.

The words are Metacontroller's: a sync hook is sent a parent, here a Namespace, and answers with the parent's
attachments, which are the objects that should exist for it.

This hook behaves as the profile hook of Kubeflow Pipelines does: it expects every declared kind in its request,
generates a credential whenever it is not shown one, and otherwise echoes the stored Secret. It answers in both of
Metacontroller's formats. Run it over HTTP (python hook.py 127.0.0.1:8000), or inside the decorator
(nsgate decorator --hooks hook.py).
"""

import json
import secrets
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

Json = dict[str, Any]


def new_object(api_version: str, kind: str, name: str, namespace: str, fields: Json) -> Json:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}, **fields}


def wanted_attachments(namespace: str, stored_secret: Json | None) -> list[Json]:
    """The objects that an enabled namespace should hold. A credential that exists already is kept."""
    secret = stored_secret
    if not secret:
        secret = new_object("v1", "Secret", "storage", namespace, {"stringData": {"key": secrets.token_hex(16)}})
    labels = {"app": "viewer"}
    container = {"name": "viewer", "image": "nginx", "resources": {"requests": {"cpu": "0.05"}}}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    deployment_spec = {"selector": {"matchLabels": labels}, "template": template}
    service_spec = {"selector": labels, "ports": [{"port": 80}]}
    return [
        secret,
        new_object("v1", "ConfigMap", "settings", namespace, {"data": {"prefix": f"artifacts/{namespace}"}}),
        new_object("apps/v1", "Deployment", "viewer", namespace, {"spec": deployment_spec}),
        new_object("v1", "Service", "viewer", namespace, {"spec": service_spec}),
    ]


def sync(request: Json) -> Json:
    """Gets a Namespace with its current attachments, and answers with the attachments that it should have."""
    if "parent" in request:  # a CompositeController's format
        parent_key, attachments_key = "parent", "children"
    else:  # a DecoratorController's format
        parent_key, attachments_key = "object", "attachments"
    metadata = request[parent_key]["metadata"]
    current = request[attachments_key]
    if metadata.get("labels", {}).get("example.com/profile") != "true":
        return {"status": {}, attachments_key: []}

    namespace = metadata["name"]
    wanted = wanted_attachments(namespace, current["Secret.v1"].get(f"{namespace}/storage"))
    counts = [len(current[kind]) for kind in ("Secret.v1", "ConfigMap.v1", "Deployment.apps/v1", "Service.v1")]
    is_ready = counts == [1, 1, 1, 1] and not current["DestinationRule.networking.istio.io/v1alpha3"]
    return {"status": {"profile-ready": str(is_ready)}, attachments_key: wanted}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        reply = sync(json.loads(body))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


if __name__ == "__main__":
    host, _, port = sys.argv[1].rpartition(":")
    HTTPServer((host, int(port)), Handler).serve_forever()
