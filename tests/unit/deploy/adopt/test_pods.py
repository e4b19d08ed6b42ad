"""What adoption does to a Pod, so that it reaches the proxy and loses nothing that it had."""

import pytest
import yaml

from nsgate.core.base.errors import Problem
from nsgate.core.model.adoptions import ADOPTION_LABEL
from nsgate.deploy.adopt.identify.workloads import pod_in
from nsgate.deploy.adopt.new_objects import NewObjects
from nsgate.deploy.adopt.read.files import read_manifests
from nsgate.deploy.adopt.redirect.pods import clear_way_to_proxy, point_at_proxy
from support import encoded

HOST = "nsgate-proxy.gate.svc"
ACCOUNT_FOLDER = "/var/run/secrets/kubernetes.io/serviceaccount"
HTTPS_PROXY = {"name": "HTTPS_PROXY", "value": "http://squid.example.com:3128"}
ADDED_POLICY = "nsgate-egress-deployment-op"


def manifest(api_version, kind, name, namespace="ops", **body):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}, **body}


def deployment(container=None, **pod):
    containers = [{"name": "main", "image": "none", **(container or {})}]
    template = {"metadata": {"labels": {"app": "op", "version": "1"}}, "spec": {"containers": containers, **pod}}
    return manifest(
        "apps/v1", "Deployment", "op", spec={"selector": {"matchLabels": {"app": "op"}}, "template": template}
    )


def policy(namespace="ops", **spec):
    return manifest("networking.k8s.io/v1", "NetworkPolicy", "given", namespace, spec={"podSelector": {}, **spec})


class Adopted:
    """The manifests and the notes that an adoption gave. The first manifest is the workload."""

    def __init__(self, text, notes):
        self.text, self.notes = text, "\n".join(notes)
        objects = list(yaml.safe_load_all(text))
        self.by_name = {obj["metadata"]["name"]: obj for obj in objects}
        self.pod = objects[0]["spec"]["template"]["spec"]
        self.env = self.pod["containers"][0].get("env", [])
        self.no_proxy = {entry["name"]: entry.get("value") for entry in self.env if entry["name"].upper() == "NO_PROXY"}


@pytest.fixture
def adopt(tmp_path):
    """Adopts the first of the given objects, and checks that a second adoption changes nothing."""

    def adopt_once(text):
        (tmp_path / "input.yaml").write_text(text)
        manifests = read_manifests([str(tmp_path / "input.yaml")])
        notes = list(point_at_proxy(pod_in(manifests[0]), "gate", automounted=True))
        notes += clear_way_to_proxy(manifests[0], manifests, "gate", NewObjects("w"))
        return Adopted("".join(found.text() for found in manifests), notes)

    def adopt_twice(*objects):
        first = adopt_once(yaml.safe_dump_all(objects))
        assert adopt_once(first.text).text == first.text
        return first

    return adopt_twice


def test_a_plain_pod_gets_both_cas_and_openshifts_if_there_is_one_and_no_note(adopt):
    adopted = adopt(deployment())
    [volume] = adopted.pod["volumes"]
    assert [source["configMap"] for source in volume["projected"]["sources"] if "configMap" in source] == [
        {"name": "nsgate-ca", "items": [{"key": "with-cluster-ca.crt", "path": "ca.crt"}]},
        {
            "name": "openshift-service-ca.crt",
            "items": [{"key": "service-ca.crt", "path": "service-ca.crt"}],
            "optional": True,
        },
    ]
    assert [entry["value"] for entry in adopted.env] == [HOST, "8443", "8443"]
    assert (adopted.notes, "dnsPolicy" in adopted.pod) == ("", False)


def test_a_pod_with_no_token_is_left_as_it_is(adopt):
    given = deployment({"env": [HTTPS_PROXY]}, automountServiceAccountToken=False, dnsPolicy="Default")
    adopted = adopt(given, policy(policyTypes=["Egress"]))
    assert (adopted.by_name["op"], list(adopted.by_name)) == (given, ["op", "given"])


@pytest.mark.parametrize(("path", "named"), [("ca.crt", False), ("extra.pem", True)])
def test_a_replaced_volume_is_named_if_it_held_other_files(adopt, path, named):
    sources = [{"serviceAccountToken": {"path": "token"}}, {"configMap": {"items": [{"key": "k", "path": path}]}}]
    mounts = [{"name": "own", "mountPath": ACCOUNT_FOLDER}]
    adopted = adopt(deployment({"volumeMounts": mounts}, volumes=[{"name": "own", "projected": {"sources": sources}}]))
    assert ("no longer has volume own" in adopted.notes) == named


@pytest.mark.parametrize(
    ("pod", "dns_policy", "note"),
    [
        ({"dnsPolicy": "ClusterFirst"}, "ClusterFirst", ""),
        ({"hostNetwork": True}, "ClusterFirstWithHostNet", ""),
        ({"dnsPolicy": "Default"}, "ClusterFirst", "in place of Default"),
        ({"dnsPolicy": "Default", "hostNetwork": True}, "ClusterFirstWithHostNet", "in place of Default"),
        ({"dnsPolicy": "None", "hostNetwork": True}, "None", "must name the cluster's DNS"),
        ({"dnsPolicy": "Default", "hostAliases": [{"ip": "192.0.2.1", "hostnames": [HOST]}]}, "Default", ""),
        ({"dnsConfig": {"options": [{"name": "ndots", "value": "2"}]}}, None, "musl"),
        ({"dnsConfig": {"options": [{"name": "ndots", "value": "3"}]}}, None, ""),
    ],
)
def test_a_pod_can_resolve_the_proxy_or_a_note_says_why_not(adopt, pod, dns_policy, note):
    adopted = adopt(deployment(**pod))
    assert adopted.pod.get("dnsPolicy") == dns_policy
    assert note in adopted.notes and bool(note) == bool(adopted.notes)


@pytest.mark.parametrize(
    ("given", "no_proxy"),
    [
        ({"HTTPS_PROXY": "p"}, {"NO_PROXY": HOST, "no_proxy": HOST}),
        ({"https_proxy": "p", "NO_PROXY": ""}, {"NO_PROXY": HOST, "no_proxy": HOST}),
        ({"HTTPS_PROXY": "", "NO_PROXY": ""}, {"NO_PROXY": ""}),
        ({"NO_PROXY": "10.0.0.0/8"}, {"NO_PROXY": f"10.0.0.0/8,{HOST}"}),
        ({"HTTPS_PROXY": "p", "NO_PROXY": "", "no_proxy": "a"}, {"NO_PROXY": "", "no_proxy": f"a,{HOST}"}),
        ({"HTTPS_PROXY": "p", "NO_PROXY": "*"}, {"NO_PROXY": "*"}),
    ],
)
def test_the_proxy_is_exempt_from_an_http_proxy_and_no_list_is_hidden(adopt, given, no_proxy):
    env = [{"name": name, "value": value} for name, value in given.items()]
    assert adopt(deployment({"env": env})).no_proxy == no_proxy


def test_a_list_from_a_key_is_extended_by_reference(adopt):
    source = {"secretKeyRef": {"name": "settings", "key": "exempt"}}
    adopted = adopt(deployment({"env": [{"name": "NO_PROXY", "valueFrom": source}, HTTPS_PROXY]}))
    assert adopted.env[3:] == [
        {"name": "NSGATE_GIVEN_NO_PROXY", "valueFrom": source},
        {"name": "NO_PROXY", "value": f"$(NSGATE_GIVEN_NO_PROXY),{HOST}"},
        HTTPS_PROXY,
    ]


def test_a_list_from_an_optional_key_is_only_named(adopt):
    variable = {"name": "NO_PROXY", "valueFrom": {"configMapKeyRef": {"name": "s", "key": "k", "optional": True}}}
    adopted = adopt(deployment({"env": [variable]}))
    assert adopted.env[3:] == [variable] and f"Add {HOST}" in adopted.notes


@pytest.mark.parametrize(
    ("kind", "body", "no_proxy"),
    [
        ("ConfigMap", {"data": {"HTTPS_PROXY": "p"}}, {"NO_PROXY": HOST, "no_proxy": HOST}),
        ("ConfigMap", {"data": {"HTTPS_PROXY": "p", "no_proxy": "a"}}, {"no_proxy": f"$(no_proxy),{HOST}"}),
        ("ConfigMap", {"data": {"LEVEL": "debug"}}, {}),
        ("Secret", {"stringData": {"NO_PROXY": "private"}}, {"NO_PROXY": f"$(NO_PROXY),{HOST}"}),
        ("Secret", {"data": {"NO_PROXY": "ENC[sealed]"}}, {"NO_PROXY": f"$(NO_PROXY),{HOST}"}),
        ("Secret", {"data": {"NO_PROXY": encoded(f"a, {HOST}".encode())}}, {}),
    ],
)
def test_variables_from_a_source_in_the_input_count_and_are_not_copied(adopt, kind, body, no_proxy):
    reference = {"ConfigMap": "configMapRef", "Secret": "secretRef"}[kind]
    adopted = adopt(deployment({"envFrom": [{reference: {"name": "s"}}]}), manifest("v1", kind, "s", **body))
    assert (adopted.no_proxy, adopted.notes) == (no_proxy, "")


@pytest.mark.parametrize(("prefix", "named"), [("", True), ("APP_", False)])
def test_a_source_that_the_input_lacks_is_named_and_its_list_is_not_hidden(adopt, prefix, named):
    container = {"env": [HTTPS_PROXY], "envFrom": [{"prefix": prefix, "configMapRef": {"name": "s"}}]}
    adopted = adopt(deployment(container), manifest("v1", "ConfigMap", "s", "elsewhere", data={"NO_PROXY": "a"}))
    assert ("ConfigMap s, which the input lacks" in adopted.notes) == named
    assert bool(adopted.no_proxy) != named


def test_an_isolated_pod_gets_a_policy_that_selects_no_pod_that_was_free(adopt):
    selector = {"matchExpressions": [{"key": "version", "operator": "Exists"}]}
    given = policy(podSelector=selector, egress=[{"ports": [{"port": 443}]}])
    given["metadata"]["annotations"] = {"helm.sh/hook": "pre-install"}
    adopted = adopt(deployment(), given)
    added = adopted.by_name[ADDED_POLICY]
    assert adopted.by_name["given"] == given and ADDED_POLICY in adopted.notes
    assert added["metadata"] == {**given["metadata"], "name": ADDED_POLICY, "labels": {ADOPTION_LABEL: "w"}}
    assert added["spec"]["podSelector"] == {**selector, "matchLabels": {"app": "op"}}
    assert added["spec"]["egress"][0]["to"] == [
        {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "gate"}},
            "podSelector": {
                "matchLabels": {"app.kubernetes.io/name": "nsgate", "app.kubernetes.io/component": "proxy"}
            },
        }
    ]


@pytest.mark.parametrize(
    ("given", "ports"),
    [
        (policy(policyTypes=["Egress"]), [8443, 53, 5353]),
        (policy(egress=[{"to": [{"ipBlock": {"cidr": "0.0.0.0/0"}}]}]), [8443, 53, 5353]),
        (policy(egress=[{"ports": [{"port": 53, "protocol": "UDP"}, {"port": "https"}]}]), [8443, 5353]),
        (policy(egress=[{"ports": [{"port": 8000, "endPort": 9000}, {"port": 53}]}]), [53, 5353]),
        (policy(egress=[{"ports": [{"port": 8443}, {"protocol": "UDP"}]}]), []),
        (policy(egress=[{}]), []),
        (policy(egress=[]), []),
        (policy(policyTypes=["Ingress"], egress=[{"ports": [{"port": 1}]}]), []),
        (policy("elsewhere", policyTypes=["Egress"]), []),
        (policy(policyTypes=["Egress"], podSelector={"matchLabels": {"app": "other"}}), []),
    ],
)
def test_only_what_the_given_policies_may_block_is_allowed(adopt, given, ports):
    added = adopt(deployment(), given).by_name.get(ADDED_POLICY)
    rules = added["spec"]["egress"] if added else []
    assert [rule["ports"][0]["port"] for rule in rules] == ports


@pytest.mark.parametrize(("direction", "named"), [("egress", True), ("ingress", False)])
def test_an_egress_policy_of_a_network_plugin_is_named(adopt, direction, named):
    adopted = adopt(deployment(), manifest("projectcalico.org/v3", "NetworkPolicy", "calico", spec={direction: [{}]}))
    assert ("NetworkPolicy calico" in adopted.notes, list(adopted.by_name)) == (named, ["op", "calico"])


def role_for(group, resource):
    rules = [{"apiGroups": [group], "resources": [resource], "verbs": ["watch"]}]
    return manifest("rbac.authorization.k8s.io/v1", "ClusterRole", "role", None, rules=rules)


@pytest.mark.parametrize(
    ("container", "role", "note"),
    [
        ({"args": ["--server=https://kubernetes.default.svc"]}, role_for("", "pods"), "go around the proxy"),
        ({"env": [{"name": "JAVA_OPTS", "value": "-Dhttps.proxyHost=hidden"}]}, role_for("", "pods"), "gives Java"),
        ({}, role_for("sparkoperator.k8s.io", "sparkconnects"), "SparkConnect"),
        ({"env": [{"name": "POD_UID"}]}, role_for("cluster.x-k8s.io", "clusters"), "remove POD_UID"),
        ({}, role_for("cluster.x-k8s.io", "clusters"), ""),
    ],
)
def test_what_cannot_be_fixed_is_named(adopt, container, role, note):
    notes = adopt(deployment(container), role).notes
    assert note in notes and bool(note) == bool(notes) and "hidden" not in notes


@pytest.mark.parametrize(
    ("objects", "said"),
    [
        ([deployment({"envFrom": ["settings"]})], r"the Pod of Deployment op: .* `spec.containers\[0\].envFrom\[0\]`"),
        ([deployment(dnsConfig=[])], "the Pod of Deployment op: .* `spec.dnsConfig`"),
        ([deployment(), policy(egress=[{"ports": 53}])], r"NetworkPolicy given: .* `egress\[0\].ports`"),
    ],
)
def test_a_field_of_the_wrong_type_is_named(adopt, objects, said):
    with pytest.raises(Problem, match=said):
        adopt(*objects)
