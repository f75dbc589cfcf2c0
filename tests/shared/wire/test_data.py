"""The rules of docs/values.md, case by case."""

import math
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from enum import StrEnum
from itertools import permutations
from typing import Annotated, Any

import pytest
from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    Json,
    PlainSerializer,
    PrivateAttr,
    SecretStr,
    computed_field,
    create_model,
)

from sagalab.coordinator.migrations.start_fingerprints import same_start
from sagalab.shared import SagalabError
from sagalab.shared.wire.data import (
    from_data,
    plain_data,
    same_data,
    start_fingerprint,
    to_data,
    to_state,
)
from sagalab.shared.wire.envelope import fingerprint

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


class Animal(BaseModel):
    name: str = "Rex"


class Dog(Animal):
    tricks: int = 3


class Square(BaseModel):
    side: int = 2

    @computed_field
    def area(self) -> int:
        return self.side**2


class ClosedSquare(Square, extra="forbid"):
    pass


class OpenSquare(Square, extra="allow"):
    pass


class Colour(StrEnum):
    RED = "red"


class Money:
    """A class that pydantic does not know, and that has no `==`."""

    def __init__(self, cents):
        self.cents = cents


class ClocksGoBack(tzinfo):
    def utcoffset(self, moment):
        return timedelta(hours=1 if moment.fold else 2)


def holding(annotation, value, field=..., **config):
    model = create_model("Order", __config__=config, item=(annotation, field))
    return model.model_construct(item=value)


def money(serializer):
    validator = BeforeValidator(lambda given: given if isinstance(given, Money) else Money(given))
    annotation = Annotated[Money, validator, PlainSerializer(serializer)]
    return holding(annotation, Money(1234), arbitrary_types_allowed=True)


def containing_itself():
    loop = []
    loop.append(loop)
    return loop


REFUSED = {
    "secret": (holding(SecretStr, SecretStr("tok-123")), "item .*asterisks"),
    "untyped secret": (holding(Any, [SecretStr("tok-123")]), r"item\[0\] .*asterisks"),
    "nan": (holding(float, math.nan), "item .*NaN or infinite"),
    "optional infinity": (holding(float | None, math.inf), "item .*NaN or infinite"),
    "nan inside": (holding(dict[str, list[float]], {"a": [1.0, math.nan]}), r"item\['a'\]\[1\] "),
    "bytes": (holding(bytes, b"\xff"), "item .*not UTF-8"),
    "base64 one way": (holding(bytes, b"ab", ser_json_bytes="base64"), "item .*another value"),
    "subclass": (holding(list[Animal], [Dog()]), r"item\[0\] .*as Dog and comes back as Animal"),
    "excluded": (holding(int, 5, Field(1, exclude=True)), "item .*`exclude`"),
    "excluded and required": (holding(int, 5, Field(exclude=True)), "item .*excluded"),
    "alias for writing": (holding(int, 5, Field(1, serialization_alias="i")), "item .*alias"),
    "alias for reading": (holding(int, 5, Field(validation_alias="i")), "item .*alias"),
    "union": (holding(str | datetime, NOON), "item .*as datetime and comes back as str"),
    "int key": (holding(dict[Any, int], {1: 2}), "item .*key or member of type int"),
    "untyped datetime": (holding(dict[str, Any], {"at": NOON}), r"item\['at'\] .*datetime"),
    "untyped decimal": (holding(Any, Decimal("1.10")), "item .*Decimal"),
    "untyped set": (holding(Any, {1}), "item .*as set and comes back as list"),
    "nan in json": (holding(Json[list[float]], [math.nan]), "item"),
    "surrogate": (holding(list[str], ["a", "\ud800"]), r"item\[1\] .*surrogates"),
    "huge int": (holding(int, 10**5000), "item .*out of range"),
    "out of bounds": (holding(int, 0, Field(gt=0)), "item .*greater than 0"),
    "lossy serializer": (money(lambda m: m.cents // 100 * 100), "item .*serializer"),
    "broken serializer": (money(lambda m: 1 / 0), "item .*ZeroDivisionError"),
    "loop": (holding(Any, containing_itself()), r"item\[0\].*Circular"),
}
KEPT = {
    "untyped tuple": (holding(Any, (1, ("a",))), [1, ["a"]]),
    "strict datetime": (holding(datetime, NOON, strict=True), NOON),
    "utf-8 bytes": (holding(bytes, "é".encode()), "é".encode()),
    "base64": (holding(bytes, b"\xff", ser_json_bytes="base64", val_json_bytes="base64"), b"\xff"),
    "infinity as text": (holding(float, math.inf, ser_json_inf_nan="strings"), math.inf),
    "int for a float": (holding(float, 3), 3.0),
    "enum for a str": (holding(str, Colour.RED), "red"),
    "int keys": (holding(dict[int, int], {1: 2}), {1: 2}),
    "excluded default": (holding(int, 1, Field(1, exclude=True)), 1),
    "subclass in a union": (holding(Dog | Animal, Dog()), Dog()),
    "computed, with extras forbidden": (holding(ClosedSquare, ClosedSquare()), ClosedSquare()),
    "computed, with extras kept": (holding(OpenSquare, OpenSquare()), OpenSquare()),
    "json": (holding(Json[dict[str, int]], {"a": 1}), {"a": 1}),
    "json text that looks like json": (holding(Json[Any], "1"), "1"),
    "json with a set": (holding(Json[set[str]], {"a", "b"}), {"a", "b"}),
    "revealed secret": (
        holding(Annotated[SecretStr, PlainSerializer(SecretStr.get_secret_value)], SecretStr("t")),
        SecretStr("t"),
    ),
}


@pytest.mark.parametrize("write", [to_data, to_state])
@pytest.mark.parametrize("case", REFUSED)
def test_a_value_that_would_change_is_refused_with_its_field(case, write):
    model, words = REFUSED[case]
    with pytest.raises(SagalabError, match=rf"^Order\.{words}") as refusal:
        write(model)
    assert "tok-123" not in str(refusal.value)


@pytest.mark.parametrize("case", KEPT)
def test_a_value_that_loses_nothing_arrives(case):
    model, arrives = KEPT[case]
    assert from_data(type(model), to_data(model)).item == arrives
    assert type(model).model_validate_json(to_state(model)).item == arrives


def test_a_computed_field_is_sent_unless_its_own_model_could_not_read_it():
    assert (to_data(Square()), to_data(ClosedSquare())) == ({"side": 2, "area": 4}, {"side": 2})


def test_equality_alone_does_not_decide():
    assert to_data(money(lambda m: m.cents)) == {"item": 1234}
    twice = datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ClocksGoBack())
    assert to_data(holding(datetime, twice)) == {"item": "2030-10-27T02:30:00+01:00"}

    class Cached(BaseModel):
        _scratch: int = PrivateAttr(0)

    cached = Cached()
    cached._scratch = 1
    assert to_state(cached) == "{}"

    class Open(BaseModel, extra="allow"):
        pass

    assert to_data(Open(more=(1,))) == {"more": [1]}
    with pytest.raises(SagalabError, match=r"Open\['more'\]"):
        to_data(Open(more=NOON))

    class ById(BaseModel):
        id: int = 1
        note: Any = None

        def __eq__(self, other):
            return self.id == other.id

    with pytest.raises(SagalabError, match=r"ById\.note"):
        to_data(ById(note=NOON))


def test_data_for_a_model_that_is_not_at_hand_is_converted_unless_it_would_be_lost():
    given = {"at": NOON, "fee": Decimal("1.10"), "pet": Dog(), "seats": {3: ("a",)}}
    assert to_data(holding(Any, plain_data(given)))["item"] == {
        "at": "2030-01-01T12:00:00Z",
        "fee": "1.10",
        "pet": {"name": "Rex", "tricks": 3},
        "seats": {"3": ["a"]},
    }
    for bad in (SecretStr("tok-123"), math.nan, b"\xff"):
        with pytest.raises(SagalabError, match=r"item\['bad'\]"):
            to_data(holding(Any, plain_data({"bad": bad})))


class Tagged(BaseModel):
    tags: set[str] = set()
    groups: list[frozenset[str]] = []
    route: list[str] = []


WRITE_SETS = """
from pydantic import BaseModel
from sagalab.shared.wire.data import start_fingerprint, to_data, to_state
class Group(BaseModel, frozen=True):
    members: frozenset[str]
class Tagged(BaseModel):
    groups: dict[str, list[set[Group]]]
model = Tagged(groups={"a": [{Group(members=set(word)) for word in ("abcd", "efgh", "ijkl")}]})
print(to_data(model), to_state(model), start_fingerprint(model))
print(model.model_dump_json())
"""


def test_sets_are_written_alike_by_processes_that_order_them_differently():
    def written(seed):
        environment = {**os.environ, "PYTHONHASHSEED": seed}
        return subprocess.check_output([sys.executable, "-c", WRITE_SETS], env=environment)

    (ours, pydantics), (ours_again, pydantics_again) = (written(s).splitlines() for s in "12")
    assert pydantics != pydantics_again
    assert ours == ours_again


def test_a_set_of_ints_is_sent_in_the_order_that_a_released_participant_has_recorded():
    model = holding(set[int], {8, 1})
    assert to_data(model) == model.model_dump(mode="json") == {"item": [8, 1]}
    assert start_fingerprint(model) == fingerprint({"item": [1, 8]})


def test_only_the_order_of_a_set_makes_no_difference_to_a_command():
    first = {"tags": ["a", "b"], "groups": [["c", "d"], ["e"]], "route": ["x", "y"]}
    assert same_data(Tagged, first, first | {"tags": ["b", "a"], "groups": [["d", "c"], ["e"]]})
    for change in (
        {"tags": ["a", "c"]},
        {"route": ["y", "x"]},
        {"groups": [["e"], ["c", "d"]]},
        {"unknown": 1},
    ):
        assert not same_data(Tagged, first, first | change)


def test_a_released_fingerprint_matches_in_whatever_order_its_process_had():
    assert start_fingerprint(Dog(name="Bo")) == fingerprint({"name": "Bo"})
    event = Tagged(tags=set("abc"), groups=[frozenset("de")], route=["x", "y"])
    others = [event.model_copy(update=u) for u in ({"tags": set("abd")}, {"route": ["y", "x"]})]
    for tags in permutations("abc"):
        for group in permutations("de"):
            stored = fingerprint({"tags": tags, "groups": [group], "route": ["x", "y"]})
            assert same_start(stored, event) is True
            assert [same_start(stored, other) for other in others] == [False, False]


def test_a_released_fingerprint_matches_although_that_release_read_another_union_member():
    model = type(holding(float | Decimal, 0))
    released = model.model_validate({"item": "1.50"}).model_dump(mode="json")
    event = from_data(model, {"item": "1.50"})
    assert fingerprint(released) != start_fingerprint(event)
    assert same_start(fingerprint(released), event) is True
    assert same_start(fingerprint(released), from_data(model, {"item": "1.51"})) is False


def test_a_released_fingerprint_of_a_large_set_is_not_taken_for_other_data():
    tags = [f"tag-{number:02}" for number in range(30)]
    event = Tagged(tags=set(tags))
    assert same_start(fingerprint({"tags": tags[::-1]}), event) is None
    assert same_start(start_fingerprint(event), event) is True
