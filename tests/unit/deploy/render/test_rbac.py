"""The rights and the certificates of an install whose certificates cert-manager issues."""

from nsgate.deploy.render.manifests import Certificates, render
from support import config

CONFIG = """
version: 1
settings: {logFormat: json}
scopes:
  - name: a
    namespaces: {selector: "a=yes,!blocked", names: ["*", "!never-*"]}
    resources: [configmaps]
    grants: [{clusterRole: view, serviceAccount: default/operator}]
    drain: {finalizers: [example.com/x]}
  - name: listed
    namespaces: {fromConfigMap: wanted}
    resources: [services]
"""


def test_with_cert_manager_the_keeper_has_no_right_to_certificates():
    objects = render(config(CONFIG), certificates=Certificates("cert-manager"))
    rules = [rule for obj in objects if obj["metadata"]["name"] == "nsgate-keeper" for rule in obj.get("rules", ())]
    assert rules and not any("secrets" in rule["resources"] or "webhook" in rule["resources"][0] for rule in rules)
    assert [obj["spec"]["secretName"] for obj in objects if obj["kind"] == "Certificate"] == ["nsgate-ca", "nsgate-tls"]


def test_with_cert_manager_a_renewed_ca_keeps_its_key_and_signs_the_serving_certificate():
    objects = render(config(CONFIG), certificates=Certificates("cert-manager"))
    specs = {(obj["kind"], obj["metadata"]["name"]): obj.get("spec") for obj in objects}
    ca = specs["Certificate", "nsgate-ca"]
    issuer = specs["Issuer", specs["Certificate", "nsgate-tls"]["issuerRef"]["name"]]
    assert ca["privateKey"] == {"algorithm": "ECDSA", "rotationPolicy": "Never"}
    assert issuer == {"ca": {"secretName": ca["secretName"]}}
