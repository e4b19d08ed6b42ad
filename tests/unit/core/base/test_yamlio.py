"""Any string comes back from YAML as the same string, even one that looks like a number or a boolean."""

from hypothesis import given
from hypothesis import strategies as st

from nsgate.core.base.yamlio import dump_yaml, load_yaml


@given(st.text(st.characters(exclude_categories=["Cs"])) | st.sampled_from(["n", "Y", "1e3", "0o7", "1_0", "~", "<<"]))
def test_text_stays_text_in_yaml(text):
    value = load_yaml(dump_yaml({"k": text}), "x")[0].value["k"]
    assert (type(value), value) == (str, text)
