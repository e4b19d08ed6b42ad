"""`nsgate adopt` reads whatever YAML and JSON kubectl reads, and writes it back with the same meaning.

Most tests give a text to the real kubectl before and after `adopt` has written it back, and compare the objects. No
cluster is needed.
"""

import itertools
import json
import subprocess

import pytest

from nsgate.core.base.errors import Problem
from nsgate.deploy.adopt.read.files import read_manifests
from nsgate.deploy.sandbox._binaries import find_binaries
from support import ROOT, nsgate

OPERATOR = (ROOT / "tests/cli/operator.yaml").read_text()
PULLED = f"Pulled: registry.example.com/charts/operator:1.2.3\nDigest: sha256:{'0f' * 32}\n"
# A kind that `adopt` rewrites, and one of which it reads only the top levels.
ROLE = "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\nmetadata: {name: r}\n"
WIDGET = "apiVersion: example.com/v1\nkind: Widget\nmetadata: {name: w}\n"
BODIES = {
    "a tagged merge key": "a: &a {x: 1}\nb:\n  !!merge <<: *a\n  z: 2\n",
    "a merge of a deep anchor": "spec: {pools: [&a {x: 1}], spare: {<<: *a}}\n",
    "a merge of a list": "spec: {spare: {<<: [{x: 1}, {x: 2, z: 3}]}}\n",
    "a merge after a key": "a: {x: 1, <<: {x: 2, z: 2}, <<: {z: 3}}\n",
    "a merge key in quotes": 'a: {"<<": text}\n',
    "an alias to what has deep parts": "spec: &a {b: {c: {d: 1}}}\ncopy: {<<: *a}\n",
    "an anchor on a key": "a: {&k name: 1}\nb: {*k : *k}\n",
    "standard tags": "a: [!!int '3', !!int 0x10, !!float 1.5, !!bool 'yes', !!null '', !!str 1, !!binary aGk=]\n",
    "tags on collections": "a: !!map {b: !!seq [1], c: !!set {d: null}}\n",
    "unknown tags": "a: [!Ref 1, !vault {b: 1}]\n",
    "keys that are retyped": "a: {on: 1, 0x10: 2, 1.10: 3, 'off': 4, yEs: 5}\n",
    "a repeated key": "a: 1\na: 2\n",
    "a block with no last newline": "a: |\n  text",
    "a long number": f"a: {'1' * 70}\n",
}
JSON_ROLE = '{"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "%s"}%s}'
JSON_WIDGET = '{"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}, "a": %s}'
ROLE_LIST = "apiVersion: rbac.authorization.k8s.io/v1\nkind: RoleList\nitems: [{metadata: {name: r}, rules: []}]\n"
FILES = {
    "JSON objects in a row": JSON_ROLE % ("a", "") + JSON_ROLE % ("b", "") + "\n\t" + JSON_WIDGET % 1,
    "JSON escapes": JSON_WIDGET % r'["\ud83d\ude80", "\ud83d", "\/", "\u007f\u0085\u2028", 1e3, 0.5, "1e3"]',
    "JSON and then YAML": JSON_ROLE % ("a", "") + "\n---\n" + WIDGET,
    "YAML in flow style": "{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}}\n",
    "a typed list": ROLE_LIST,
    "a list of another name": f"apiVersion: example.com/v1\nkind: Bundle\nitems: [{JSON_WIDGET % 1}]\n",
    "files joined with their byte-order marks": f"\ufeff{ROLE}---\n\ufeff{WIDGET}",
    "empty documents and end marks": f"---\n# only a comment\n---\n{ROLE}...\n--- # next\nnull\n---\n{WIDGET}",
}


def as_kubectl_reads(text):
    """Returns the objects that kubectl finds in a text, each with the annotation judged=yes."""
    command = [find_binaries() / "kubectl", "annotate", "--local", "-f", "-", "-o", "json", "judged=yes"]
    done = subprocess.run(command, input=text.encode(), capture_output=True, env={"KUBECONFIG": "/dev/null"})
    assert done.returncode == 0, done.stderr
    return json.loads("[" + done.stdout.decode().replace("\n}\n{", "\n},{") + "]")


def written_back(tmp_path, text, *, rewrite):
    """Returns a text as `adopt` reads and writes it. With `rewrite`, each document is edited and so serialized anew."""
    file = tmp_path / "in.yaml"
    file.write_bytes(text.encode())
    manifests = read_manifests([str(file)])
    if rewrite:
        for manifest in manifests:
            manifest.annotate("judged", "yes")
    return "".join(manifest.text() for manifest in manifests)


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_a_document_means_the_same_when_it_is_passed_on_and_when_it_is_rewritten(tmp_path, body):
    for head, rewrite in ((WIDGET, False), (ROLE, True)):
        assert as_kubectl_reads(written_back(tmp_path, head + body, rewrite=rewrite)) == as_kubectl_reads(head + body)


@pytest.mark.parametrize("text", FILES.values(), ids=FILES)
def test_a_file_holds_the_same_objects(tmp_path, text):
    assert as_kubectl_reads(written_back(tmp_path, text, rewrite=False)) == as_kubectl_reads(text)


def test_every_scalar_keeps_its_type_in_a_rewritten_document(tmp_path):
    # Whatever may pass for a number, each YAML keyword in every mix of upper and lower case, and some oddities.
    pieces = ["", "0", "1", "9", "_", ".", "e", "-", "+", "0x", "0b", "0o", ":"]
    numbers = {"".join(four) for four in itertools.product(pieces, repeat=4)}
    scalars = {number for number in numbers if number not in ("", "-") and not number.endswith(":")}
    for word in ("y", "n", "yes", "no", "on", "off", "true", "false", "null"):
        scalars.update(map("".join, itertools.product(*zip(word, word.upper(), strict=True))))
    scalars.update(["1e1_0", "~", "=", "<<", "2001-01-01", "2001-01-01T00:00:00Z", "0X1F", "1E3", "1e999", ".iNf"])

    text = ROLE + "values:\n" + "".join(f'- {scalar}\n- "{scalar}"\n' for scalar in sorted(scalars))
    [before] = as_kubectl_reads(text)
    [after] = as_kubectl_reads(written_back(tmp_path, text, rewrite=True))
    pairs = zip(before["values"], after["values"], strict=True)
    assert [pair for pair in pairs if repr(pair[0]) != repr(pair[1])] == []


def test_bare_carriage_returns_are_written_as_line_ends_that_kubectl_reads(tmp_path):
    text = f"---\n{ROLE}---\n{WIDGET}"
    assert written_back(tmp_path, text.replace("\n", "\r"), rewrite=False) == text


def test_an_edit_of_an_aliased_value_shows_in_one_place(tmp_path):
    file = tmp_path / "in.yaml"
    file.write_text(ROLE + "a: &a [1]\nb: *a\n")
    [manifest] = read_manifests([str(file)])
    manifest.obj["a"].append(2)
    assert manifest.obj["b"] == [1]


def test_helms_progress_lines_change_nothing(tmp_path):
    def adopted(text):
        done = nsgate("adopt", "--scope=w", "--selector=w=on", "--config-out", tmp_path / "w.yaml", input=text)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert adopted(f"{PULLED}---\n{OPERATOR}{PULLED}---\n{WIDGET}") == adopted(f"---\n{OPERATOR}---\n{WIDGET}")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (f"{PULLED}---\n{ROLE}a: !!int many\n", r':7: "many" is not a !!int.*\nin document 1 \(ClusterRole'),
        (JSON_WIDGET % 1 + "\n" + JSON_WIDGET % "[", r":2: not valid YAML.*\nin document 2"),
        (JSON_WIDGET % 1 + "\n\n" + JSON_ROLE % ("r", ', "rules": 1'), r":3: document 2 \(ClusterRole r\)"),
        (JSON_WIDGET % ("[" * 5000 + "]" * 5000), "nested too deeply"),
    ],
    ids=["a wrong tag", "broken JSON", "a wrong field", "deep JSON"],
)
def test_a_fault_is_named_with_its_line(tmp_path, text, said):
    with pytest.raises(Problem, match=said):
        written_back(tmp_path, text, rewrite=False)
