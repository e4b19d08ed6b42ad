"""Reading YAML with its line numbers and within limits, and writing YAML that kubectl reads as it was meant.

All of nsgate's YAML passes through `load_yaml` and `dump_yaml`. yaml_builder.py builds the documents, and
yaml_scalars.py decides what a bare scalar means. Other packages import the names of both from here.
"""

import re
from typing import Any

import yaml

from nsgate.core.base.yaml_builder import (
    MAX_DEPTH,
    QUOTE_IT,
    Document,
    DocumentBuilder,
    Location,
    NeedsAllLevels,
    ReadOptions,
    YamlError,
)
from nsgate.core.base.yaml_scalars import Ambiguous, as_boolean, may_be_retyped

__all__ = ["Ambiguous", "Document", "Json", "Location", "YamlError", "as_boolean", "dump_yaml", "load_yaml"]

Json = dict[str, Any]  # a decoded JSON object or YAML mapping, such as a Kubernetes object

# Advice for common mistakes. Each pattern is searched in the parser's complaint, followed by the lines around it.
_HINTS = {
    r"\A.*\b(alias|tag)\b": QUOTE_IT,
    r"\A.*nesting": f"the limit is {MAX_DEPTH} levels",
    "\t": "indent with spaces, not tabs",
    "\xa0": "there is a no-break space nearby; retype it as a plain one",
    "\n```": "remove the ``` lines around it",
}


def load_yaml(
    text: str | bytes, source: str, *, typed: bool = True, foreign: bool = False, levels: int = -1
) -> list[Document]:
    """Returns the documents that are not empty, or raises a YamlError that begins with `source`.

    Without `typed`, every scalar stays text. `foreign` is for another project's manifests, which are read as kubectl
    reads them: a repeated key takes its last value, and an unknown tag is ignored. With `levels`, lists and mappings
    below so many levels are read as None, unless an alias or a merge needs one of them.
    """
    data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    options = ReadOptions(source, typed, foreign, levels)
    documents = []
    try:
        for event in yaml.parse(data, Loader=yaml.CSafeLoader):
            if isinstance(event, yaml.DocumentStartEvent):
                builder = DocumentBuilder(options, start=event.start_mark.line if event.start_mark else 0)
                documents.append(builder.document)
            elif isinstance(event, yaml.NodeEvent | yaml.CollectionEndEvent):
                builder.take(event)
    except NeedsAllLevels:
        return load_yaml(text, source, typed=typed, foreign=foreign)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, data, source) from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise YamlError(source, line, f"not valid YAML: {error.reason}; save it as plain UTF-8") from None
    return [document for document in documents if document.value not in (None, "")]


def _syntax_error(error: yaml.MarkedYAMLError, data: bytes, source: str) -> YamlError:
    """Words the parser's complaint for users, with the first hint that fits."""
    line_index = error.problem_mark.line if error.problem_mark else 0
    lines = data.split(b"\n")
    nearby = b"\n".join(lines[max(line_index - 1, 0) : line_index + 1]).decode(errors="replace")
    clues = f"{error.context} {error.problem}\n{nearby}"
    message = f"not valid YAML: {error.problem}"
    for pattern, hint in _HINTS.items():
        if re.search(pattern, clues):
            message += f"; {hint}"
            break
    return YamlError(source, line_index + 1, message)


def dump_yaml(*documents: Any, foreign: bool = False) -> str:
    """Returns the documents as YAML. In `foreign` documents, what was read bare, such as 0644, is written bare."""
    dumper = _ForeignDumper if foreign else _Dumper
    return yaml.dump_all(documents, Dumper=dumper, sort_keys=False, width=1 << 20)  # so wide that no line is folded


class _Dumper(yaml.SafeDumper):
    """Writes no aliases, and quotes any text that kubectl would read as a number or a boolean."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = None
        if "\n" in data:
            style = "|"
        elif may_be_retyped(data):  # PyYAML would leave n and 1e3 bare, which kubectl reads as false and 1000.
            style = "'"
        return self.represent_scalar("tag:yaml.org,2002:str", str(data), style)


class _ForeignDumper(_Dumper):
    """Also writes `Ambiguous` text bare, as the manifest's author did."""

    def represent_bare(self, data: str) -> yaml.ScalarNode:
        # PyYAML leaves a scalar bare if it has the tag that PyYAML itself would infer.
        inferred_tag = self.resolve(yaml.ScalarNode, data, (True, False))  # type: ignore[no-untyped-call]
        return self.represent_scalar(inferred_tag, str(data))


_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_representer(Ambiguous, _Dumper.represent_str)
_ForeignDumper.add_representer(Ambiguous, _ForeignDumper.represent_bare)
