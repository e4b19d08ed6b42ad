"""The base model and the field types that the config is built from."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    StrictBool,
    WithJsonSchema,
    model_validator,
)
from pydantic.alias_generators import to_camel

from nsgate.core.base.durations import DURATION
from nsgate.core.base.errors import quote
from nsgate.core.base.yamlio import Ambiguous, as_boolean
from nsgate.core.kube.selector import SUBDOMAIN, Operator, Term, label_key, label_value, parse_selector
from nsgate.core.model.names import DNS_LABEL


class FieldError(ValueError):
    """An error about a value at `location` inside the model that is being checked, and an `other` one."""

    def __init__(self, message: str, *location: str | int, other: tuple[str | int, ...] = ()) -> None:
        super().__init__(message)
        self.location, self.other = location, other


def as_text(value: Any) -> str:
    if isinstance(value, Ambiguous):
        raise ValueError(f"YAML may read a bare {value} as a number or boolean; write {quote(value)}")
    if isinstance(value, bool):
        return str(value).lower()
    if value is None:
        raise ValueError("has no value; give one")
    if not isinstance(value, str | int):
        raise ValueError("must be text, not a list or mapping")
    return str(value).strip()


def matching(pattern: re.Pattern[str], rule: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if not pattern.fullmatch(text):
            raise ValueError(f"{quote(text)} is not {rule}")
        return text

    return check


Boolean = Annotated[StrictBool, BeforeValidator(as_boolean)]
Text = Annotated[str, BeforeValidator(as_text)]
_NAME = 'a name: write up to 63 lower-case letters, digits and "-", with a letter or digit at each end'
_ACCOUNT = re.compile(rf"{DNS_LABEL.pattern}/{SUBDOMAIN.pattern}")
Name = Annotated[Text, AfterValidator(matching(DNS_LABEL, _NAME))]
account_name = matching(_ACCOUNT, "a ServiceAccount: write namespace/name")
Account = Annotated[Text, AfterValidator(account_name)]
Duration = Annotated[Text, AfterValidator(matching(DURATION, "a duration such as 90s or 1h30m"))]
LabelKey = Annotated[Text, AfterValidator(label_key)]
LabelValue = Annotated[Text, AfterValidator(label_value), WithJsonSchema({"type": ["string", "boolean", "integer"]})]


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, alias_generator=to_camel)

    @model_validator(mode="before")
    @classmethod
    def _refuse_blank_keys(cls, data: Any) -> Any:
        # `names:` with its last entry deleted must not quietly turn into "any name".
        if isinstance(data, dict):
            for field in cls.model_fields.values():
                if field.alias and data.get(field.alias, ...) is None:
                    raise FieldError("has no value; give one, or remove the key", field.alias)
        return data


class Expression(Model):
    key: LabelKey
    operator: Operator
    values: tuple[LabelValue, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            raise FieldError(f"{self.operator} {'takes no' if self.values else 'needs'} values", "values")
        return self


class LabelSelector(Model):
    match_labels: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    match_expressions: tuple[Expression, ...] = ()

    @property
    def terms(self) -> tuple[Term, ...]:
        return (
            *(Term(key, "In", (value,)) for key, value in self.match_labels.items()),
            *(Term(e.key, e.operator, tuple(sorted(set(e.values)))) for e in self.match_expressions),
        )


def _selector(value: Any, hint: str) -> tuple[Term, ...]:
    if isinstance(value, list):
        raise ValueError('must be text such as "a=b,c=d", or hold matchLabels or matchExpressions')
    structured = isinstance(value, dict)
    terms = LabelSelector.model_validate(value).terms if structured else parse_selector(as_text(value))
    if not terms:
        raise ValueError(f"is empty; give a label{hint}")
    return tuple(sorted(set(terms), key=str))


def reads_selector(hint: str = "") -> PlainValidator:
    return PlainValidator(lambda value: _selector(value, hint), json_schema_input_type=str | LabelSelector)


WRITES_SELECTOR = PlainSerializer(lambda terms: ",".join(map(str, terms)))
Selector = Annotated[tuple[Term, ...], reads_selector(), WRITES_SELECTOR]


def refuse_repeats(names: list[str], *location: str) -> None:
    seen: dict[str, int] = {}
    for index, name in enumerate(names):
        if (first := seen.setdefault(name, index)) != index:
            raise FieldError(f"{quote(name)} is listed twice; keep one", *location, index, other=(*location, first))
