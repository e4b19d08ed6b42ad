"""What the decorator makes of a hook's reply, and how a dry run shows it."""

import pytest

from nsgate.core.base.errors import Problem
from nsgate.core.model.decorators import Decorator
from nsgate.decorator.attachments import AttachmentType, is_attachment_of, parse_attachment
from nsgate.decorator.diffs import describe_diff
from nsgate.decorator.protocol import SyncReply, check_format

SPEC = {
    "resources": [{"apiVersion": "v1", "resource": "namespaces"}],
    "attachments": [{"apiVersion": "v1", "resource": "secrets"}],
    "hooks": {"sync": {"python": "sync"}},
}
MANIFEST = {
    "apiVersion": "metacontroller.k8s.io/v1alpha1",
    "kind": "DecoratorController",
    "metadata": {"name": "profiles"},
    "spec": SPEC,
}
DECORATOR = Decorator.model_validate({"scope": "a", "controller": MANIFEST})
TYPES = {"Secret.v1": AttachmentType(DECORATOR.controller.children[0], None)}
PARENT = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team", "uid": "parent-uid"}}


def secret(**metadata):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s", **metadata}}


def parse(obj):
    return parse_attachment(obj, PARENT, "team", TYPES, DECORATOR)


def test_an_echoed_object_loses_what_the_server_set_and_becomes_the_parents():
    echoed = {**secret(uid="old", resourceVersion="7", finalizers=["a/b"]), "status": {}}
    attachment = parse(echoed)
    assert str(attachment.key) == "secrets team/s"
    assert set(attachment.obj) == {"apiVersion", "kind", "metadata"}
    assert set(attachment.obj["metadata"]) == {"name", "namespace", "annotations", "finalizers", "ownerReferences"}
    assert is_attachment_of(attachment.obj, PARENT, DECORATOR)
    assert not is_attachment_of(echoed, PARENT, DECORATOR)


@pytest.mark.parametrize(
    ("obj", "message"),
    [
        (secret(name=".."), "no valid metadata.name"),
        (secret(name="a/b"), "no valid metadata.name"),
        ({**secret(), "metadata": None}, "no valid metadata.name"),
        ({**secret(), "kind": "Pod"}, "does not declare"),
        (secret(namespace="other"), "not in its parent's"),
        (secret(labels=["a"]), "not a mapping"),
    ],
)
def test_an_invalid_attachment_is_refused_with_the_cause(obj, message):
    with pytest.raises(Problem, match=message):
        parse(obj)


def test_a_list_under_the_other_formats_key_never_reads_as_delete_everything():
    with pytest.raises(Problem, match='answers with "attachments"'):
        check_format(SyncReply(children=[secret()]), DECORATOR)
    assert check_format(SyncReply(attachments=[], children=[secret()]), DECORATOR).wanted == []


def test_a_diff_names_the_changed_keys_of_a_secret_and_shows_no_value():
    before = {**secret(annotations={"copy": "hunter0"}), "data": {"same": "hunter1", "changed": "hunter2"}}
    after = {**before, "data": {"same": "hunter1", "changed": "hunter3"}}
    diff = describe_diff("update", before, after)
    changed_lines = [line for line in diff.splitlines() if line.startswith(("+", "-"))]
    assert changed_lines == ["-  changed: (hidden, old)", "+  changed: (hidden, new)"]
    assert "hunter" not in diff + describe_diff("create", None, after)
    assert after["data"]["changed"] == "hunter3"
