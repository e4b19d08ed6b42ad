"""The base model and the field types that the config's models are built from.

Every field has a description of one sentence, which `nsgate schema` and the manual show to users.
"""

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
    """An error that a model's validator raises about one of the model's values.

    `location` is the path from the model to that value, so that the message can give the value's line. `other` is the
    path to a second value, if the two conflict.
    """

    def __init__(self, message: str, *location: str | int, other: tuple[str | int, ...] = ()) -> None:
        super().__init__(message)
        self.location = location
        self.other = other


def as_text(value: Any) -> str:
    """Reads a YAML scalar as text. A bare `true` or `3` is accepted, but not one that parsers disagree about."""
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
    """Makes a validator for text that must match a pattern. `rule` completes the error "X is not ..."."""

    def check(text: str) -> str:
        if not pattern.fullmatch(text):
            raise ValueError(f"{quote(text)} is not {rule}")
        return text

    return check


def refuse_repeats(names: list[str], *location: str) -> None:
    """Raises FieldError if a name occurs twice in the list that is at `location`."""
    first_index: dict[str, int] = {}
    for index, name in enumerate(names):
        if name in first_index:
            earlier: tuple[str | int, ...] = (*location, first_index[name])
            raise FieldError(f"{quote(name)} is listed twice; keep one", *location, index, other=earlier)
        first_index[name] = index


_NAME_RULE = 'a name: write up to 63 lower-case letters, digits and "-", with a letter or digit at each end'
_ACCOUNT = re.compile(rf"{DNS_LABEL.pattern}/{SUBDOMAIN.pattern}")
account_name = matching(_ACCOUNT, "a ServiceAccount: write namespace/name")

Boolean = Annotated[StrictBool, BeforeValidator(as_boolean)]
Text = Annotated[str, BeforeValidator(as_text)]
Name = Annotated[Text, AfterValidator(matching(DNS_LABEL, _NAME_RULE))]
Account = Annotated[Text, AfterValidator(account_name)]
Duration = Annotated[Text, AfterValidator(matching(DURATION, "a duration such as 90s or 1h30m"))]
LabelKey = Annotated[Text, AfterValidator(label_key)]
LabelValue = Annotated[Text, AfterValidator(label_value), WithJsonSchema({"type": ["string", "boolean", "integer"]})]


class Model(BaseModel):
    """The base of every model that is read from a user's YAML. Keys are in camelCase, and unknown keys are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, alias_generator=to_camel)

    @model_validator(mode="before")
    @classmethod
    def _refuse_blank_keys(cls, data: Any) -> Any:
        # `names:` with its last entry deleted must not quietly turn into "any name".
        if isinstance(data, dict):
            for field in cls.model_fields.values():
                if field.alias and field.alias in data and data[field.alias] is None:
                    raise FieldError("has no value; give one, or remove the key", field.alias)
        return data


class Expression(Model):
    """One entry of `matchExpressions`, as in a Kubernetes label selector."""

    key: LabelKey = Field(description="The key that the expression tests.")
    operator: Operator = Field(description="How the key is tested.")
    values: tuple[LabelValue, ...] = Field((), description="The values for `In` and `NotIn`.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        takes_values = self.operator in ("In", "NotIn")
        if takes_values and not self.values:
            raise FieldError(f"{self.operator} needs values", "values")
        if self.values and not takes_values:
            raise FieldError(f"{self.operator} takes no values", "values")
        return self


class LabelSelector(Model):
    """A label selector in the form that Kubernetes objects use."""

    match_labels: dict[LabelKey, LabelValue] = Field(
        default_factory=dict, description="The labels that must be present, with these values."
    )
    match_expressions: tuple[Expression, ...] = Field((), description="Further tests on labels, which must all hold.")

    @property
    def terms(self) -> tuple[Term, ...]:
        terms = [Term(key, "In", (value,)) for key, value in self.match_labels.items()]
        for expression in self.match_expressions:
            values = tuple(sorted(set(expression.values)))
            terms.append(Term(expression.key, expression.operator, values))
        return tuple(terms)


def reads_selector(hint: str = "") -> PlainValidator:
    """Makes a validator for a selector in kubectl's syntax or in Kubernetes' form.

    `hint` is added to the error for an empty selector.
    """

    def read(value: Any) -> tuple[Term, ...]:
        if isinstance(value, list):
            raise ValueError('must be text such as "a=b,c=d", or hold matchLabels or matchExpressions')
        terms = LabelSelector.model_validate(value).terms if isinstance(value, dict) else parse_selector(as_text(value))
        if not terms:
            raise ValueError(f"is empty; give a label{hint}")
        return tuple(sorted(set(terms), key=str))

    return PlainValidator(read, json_schema_input_type=str | LabelSelector)


WRITES_SELECTOR = PlainSerializer(lambda terms: ",".join(map(str, terms)))
Selector = Annotated[tuple[Term, ...], reads_selector(), WRITES_SELECTOR]
