"""One object of an operator's manifests."""

import re
from copy import deepcopy

from nsgate.core.base.yamlio import Json, dump_yaml, load_yaml
from nsgate.deploy.adopt.read import schemas


class Manifest:
    """Of the kinds that adoption does not change, `obj` holds only the top levels."""

    def __init__(self, obj: Json, text: str = "") -> None:
        self.obj, self._text, self._read = obj, text, deepcopy(obj)
        self.followers: list[Manifest] = []  # new ones, which are written after it

    @property
    def kind(self) -> str:
        return schemas.kind_of(self.obj)

    @property
    def name(self) -> str:
        return str(self.obj["metadata"].get("name", ""))

    @property
    def namespace(self) -> str | None:
        return self.obj["metadata"].get("namespace") or None

    @property
    def labels(self) -> Json:
        return self.obj["metadata"].get("labels") or {}

    @property
    def annotations(self) -> Json:
        return self.obj["metadata"].get("annotations") or {}

    @property
    def has_changed(self) -> bool:
        return self.obj != self._read

    def annotate(self, key: str, value: str) -> None:
        self.obj["metadata"]["annotations"] = {**self.annotations, key: value}

    def whole(self) -> Json:
        """Reads every level into `obj`, which can then be changed, and returns it."""
        if self._text and self.obj == self._read:
            self.obj = load_yaml(self._text, f"{self.kind} {self.name}", foreign=True)[0].value
            self._read = deepcopy(self.obj)
        return self.obj

    def text(self) -> str:
        own = self._text if self._text and self.obj == self._read else dump_yaml(self.obj, foreign=True)
        own = own if re.match(r"---\s|%", own) else f"---\n{own}"
        return own.removesuffix("\n") + "\n" + "".join(each.text() for each in self.followers)
