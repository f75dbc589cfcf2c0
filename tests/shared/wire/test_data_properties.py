"""For generated models and values: what is written arrives as it was, or is refused by name."""

import dataclasses
import math
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, NamedTuple
from uuid import UUID

from hypothesis import HealthCheck, event, given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, Field, PlainSerializer, SecretStr, create_model

from sagalab.shared import SagalabError
from sagalab.shared.wire.data import from_data, same_data, start_fingerprint, to_data, to_state
from sagalab.shared.wire.envelope import Envelope


class Colour(Enum):
    RED = "red"
    BLUE = 2


class Animal(BaseModel):
    name: str


class Dog(Animal):
    tricks: int


class Kind(NamedTuple):
    """A field's type, and a strategy for its values."""

    annotation: Any
    values: st.SearchStrategy


finite = st.floats(allow_nan=False, allow_infinity=False)
decimals = st.decimals(allow_nan=False, allow_infinity=False)
moments = st.datetimes(timezones=st.sampled_from([None, UTC]))
animals = st.builds(Animal, name=st.text())
dogs = st.builds(Dog, name=st.text(), tricks=st.integers())
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | finite | st.text(),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
    max_leaves=4,
)

KEYS = [
    Kind(str, st.text()),
    Kind(int, st.integers() | st.just(10**400)),
    Kind(UUID, st.uuids()),
    Kind(date, st.dates()),
]
HASHABLE = [
    *KEYS,
    Kind(bool, st.booleans()),
    Kind(float, finite),
    Kind(Decimal, decimals),
    Kind(datetime, moments),
    Kind(timedelta, st.timedeltas(timedelta(days=-9999), timedelta(days=9999))),
    Kind(Colour, st.sampled_from(Colour)),
    Kind(bytes, st.text().map(str.encode)),
]
FAITHFUL = [*HASHABLE, Kind(Animal, animals), Kind(Any, json_values)]
TREACHEROUS = [
    Kind(float, st.floats() | st.sampled_from([math.nan, math.inf])),
    Kind(float | None, st.sampled_from([math.nan, -math.inf, 1.5, None])),
    Kind(str, st.text(st.sampled_from("a\ud800\udfff"))),
    Kind(int, st.sampled_from([4299, 4300, 5000]).map(lambda digits: 10**digits)),
    Kind(bytes, st.binary()),
    Kind(SecretStr, st.text().map(SecretStr)),
    Kind(Animal, animals | dogs),
    Kind(Animal | Dog, animals | dogs),
    Kind(str | date, st.dates() | st.dates().map(str)),
    Kind(str | Decimal | float, decimals | finite),
    Kind(set[str] | list[str], st.sets(st.text()) | st.lists(st.text())),
    Kind(Any, moments | decimals | st.binary() | st.sets(st.integers()) | dogs | st.floats()),
    Kind(Any, st.dictionaries(st.integers() | st.none() | st.text(), st.integers())),
    Kind(dict[int | str, int], st.dictionaries(st.sampled_from([1, "1", "a"]), st.integers())),
    Kind(Annotated[float, PlainSerializer(lambda number: round(number, 2))], finite),
    Kind(Annotated[int, AfterValidator(lambda number: 100 * number)], st.integers()),
]
FAITHFUL_FIELDS = [{}, {"alias": "other"}]
DEFAULTS = [{}, {"default": None}]
TREACHEROUS_FIELDS = [
    {"exclude": True},
    {"serialization_alias": "other"},
    {"validation_alias": "other"},
]


def containers(kinds):
    def as_dataclass(kind):
        box = dataclasses.make_dataclass("Box", [("inside", kind.annotation)])
        return Kind(box, kind.values.map(box))

    def as_model(kind):
        nested = create_model("Nested", inside=(kind.annotation, ...))
        return Kind(nested, kind.values.map(lambda value: nested.model_construct(inside=value)))

    def as_dict(key, kind):
        values = st.dictionaries(key.values, kind.values, max_size=2)
        return Kind(dict[key.annotation, kind.annotation], values)

    return st.one_of(
        kinds.map(lambda k: Kind(list[k.annotation], st.lists(k.values, max_size=2))),
        kinds.map(lambda k: Kind(tuple[k.annotation, int], st.tuples(k.values, st.integers()))),
        kinds.map(lambda k: Kind(k.annotation | None, k.values | st.none())),
        st.builds(as_dict, st.sampled_from(KEYS), kinds),
        kinds.map(as_dataclass),
        kinds.map(as_model),
    )


SETS = [
    *(Kind(set[k.annotation], st.sets(k.values, max_size=4)) for k in HASHABLE),
    *(Kind(frozenset[k.annotation], st.frozensets(k.values, max_size=4)) for k in HASHABLE),
]


@st.composite
def models(draw, leaves, field_options):
    """An instance whose field `subject` has a generated type, between two harmless fields."""
    kind = draw(st.recursive(st.one_of(*map(st.sampled_from, leaves)), containers, max_leaves=3))
    field = Field(**draw(st.sampled_from(field_options)), **draw(st.sampled_from(DEFAULTS)))
    model = create_model(
        "Sample",
        __config__={"strict": draw(st.booleans())},
        before=(int, 1),
        subject=(kind.annotation, field),
        after=(str, "z"),
    )
    return model.model_construct(subject=draw(kind.values))  # As assignment does, in a saga.


def portrait(value):
    """The test's own idea of a value's identity, which shares no code with the product's."""
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        return type(value), portrait(vars(value))
    if isinstance(value, dict):
        return "dict", frozenset((portrait(k), portrait(v)) for k, v in value.items())
    if isinstance(value, list | tuple):
        return "sequence", tuple(map(portrait, value))
    if isinstance(value, set | frozenset):
        return "set", frozenset(map(portrait, value))
    return type(value), value


def as_message(model):
    sent = Envelope(id="1", source="test", type="sample", subject="s-1", data=to_data(model))
    return from_data(type(model), Envelope.model_validate_json(sent.encode()).data)


def as_state(model):
    return type(model).model_validate_json(to_state(model))


def examples(count):
    return settings(max_examples=count, deadline=None, suppress_health_check=list(HealthCheck))


@examples(200)
@given(models([TREACHEROUS, FAITHFUL], [*FAITHFUL_FIELDS * 3, *TREACHEROUS_FIELDS]))
def test_a_value_arrives_as_it_was_written_or_is_refused_by_name(model):
    for carry in (as_message, as_state):
        try:
            arrived = carry(model)
        except SagalabError as refusal:
            event("refused")
            assert "subject" in str(refusal)
            str(refusal).encode()
        else:
            event("arrived")
            assert portrait(arrived) == portrait(model)


@examples(100)
@given(models([FAITHFUL, SETS], FAITHFUL_FIELDS))
def test_a_value_that_loses_nothing_is_never_refused(model):
    arrived = as_message(model)
    assert portrait(arrived) == portrait(as_state(model)) == portrait(model)
    assert start_fingerprint(arrived) == start_fingerprint(as_state(model))
    as_released = model.model_dump(mode="json", by_alias=True)
    assert same_data(type(model), as_released, to_data(model))
