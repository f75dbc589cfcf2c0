"""The start form of a request with awkward fields gives back what its example says."""

from datetime import UTC, datetime
from decimal import Decimal
from enum import IntEnum
from types import SimpleNamespace
from typing import Any, Literal

import pytest
from pydantic import BaseModel, Field

from sagalab.coordinator import Saga, on
from sagalab.lab.messages import starting_event
from sagalab.lab.web.start_form import request_in, start_forms
from sagalab.shared import Message, SagalabError


class Size(IntEnum):
    SMALL = 1
    LARGE = 2


class Part(BaseModel):
    parts: list["Part"] = []


class Ordered(Message, type="ordered"):
    order: str
    digits: str = Field(alias="Digits")
    price: Decimal
    due: datetime
    size: Size
    kind: Literal["kit"]
    wrapped: bool | None
    whole: Part
    notes: dict[str, int]
    anything: Any
    either: int | list[int]


class Quoted(Message, type="quoted"):
    alternatives: list["Quoted"] = []


class Kit(Saga, type="kit"):
    example = Ordered(
        order="k-1",
        Digits="007",
        price=Decimal("1.10"),
        due=datetime(2030, 1, 2, tzinfo=UTC),
        size=Size.LARGE,
        kind="kit",
        wrapped=None,
        whole=Part(parts=[Part()]),
        notes={"ä": 1},
        anything="12",
        either=3,
    )

    @on(Ordered, starts=True, by="order")
    def on_ordered(self, event, ctx):
        pass

    @on(Quoted, starts=True)
    def on_quoted(self, event, ctx):
        pass


def test_each_starting_message_has_a_form_that_gives_back_its_example():
    view = SimpleNamespace(saga_types=["kit"], app=SimpleNamespace(sagas={"kit": Kit}))
    forms = {form.message: form for form in start_forms(view)}
    for message, example in (("ordered", Kit.example), ("quoted", Quoted())):
        posted = {field.name: field.value for field in forms[message].fields if field.value}
        assert "data.order" not in posted, "the saga's id goes there"
        data = request_in(Kit, message, posted)
        assert starting_event(Kit, data, "k-1", message) == (example, "k-1")
    with pytest.raises(SagalabError, match="notes is not JSON"):
        request_in(Kit, "ordered", {"data.notes": "{"})
