"""How kubeconfig files are read and merged, and what is said about a broken one."""

import json

import pytest

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import dump_yaml, load_yaml
from nsgate.core.kube.client.kubeconfig import Context, Kubeconfig, read_context


def write(file, name, user=None, **top):
    """Writes a kubeconfig with the context `name`. Its server, and its token by default, are named after the file."""
    file.parent.mkdir(exist_ok=True)
    document = Context(name, {"server": f"https://{file.stem}"}, user or {"token": file.stem}).document()
    file.write_text(json.dumps(document | top))
    return file


def test_of_several_files_the_first_current_context_and_the_first_entry_win(tmp_path):
    empty = tmp_path / "empty"
    empty.touch()
    files = [
        write(tmp_path / "one", "a", **{"current-context": ""}),
        write(tmp_path / "two", "b"),
        write(tmp_path / "three", "a"),
        write(tmp_path / "four", "b"),
    ]
    paths = ":".join(map(str, (tmp_path / "absent", "", empty, *files)))
    assert read_context(paths) == Context("b", {"server": "https://two"}, {"token": "two"})
    assert read_context(paths, "a").cluster == {"server": "https://one"}


def test_a_context_may_take_its_user_from_another_file_whose_paths_are_its_own(tmp_path):
    first = write(tmp_path / "one", "a", users=None)
    second = write(tmp_path / "sub/two", "a", {"tokenFile": "token"})
    (tmp_path / "sub/token").write_text("from-a-file\n")
    assert read_context(f"{first}:{second}") == Context("a", {"server": "https://one"}, {"token": "from-a-file"})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_bare_number_stays_text_and_can_be_written_out(tmp_path, encoding):
    text = dump_yaml(Context("NAME", {"server": "https://a"}, {"exec": {"args": ["NAME"]}}, "NAME").document())
    file = tmp_path / "config"
    file.write_text(text.replace("NAME", "1.34"), encoding)
    [written] = load_yaml(dump_yaml(read_context(str(file), "1.34").document()), "out")
    assert json.dumps(written.value).count('"1.34"') == 8


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ("# nothing\n", "it is empty"),
        ("- a", "is not one YAML mapping"),
        ("a: b\ntoken: *hunter2", "is not valid YAML in UTF-8, at line 2"),
        ("current-context: a", 'has no context "a"'),
        (dump_yaml(Context("a", {}, {}).document()), "has no server"),
        (dump_yaml(Context("a", {"server": "s", "certificate-authority-data": "%"}, {}).document()), "is not base64"),
    ],
)
def test_what_is_wrong_is_named_and_no_token_is_quoted(tmp_path, text, message):
    file = tmp_path / "config"
    file.write_text(text)
    with pytest.raises(Problem, match=message) as raised:
        Kubeconfig.of(read_context(str(file)))
    assert "hunter2" not in str(raised.value)
