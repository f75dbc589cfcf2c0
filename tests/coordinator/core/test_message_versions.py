"""Messages that were written for other code: which are read, upgraded, rejected or flagged."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal, NotRequired

import pytest
from apps.galas import (
    AUTHORISE,
    INSURE,
    RENT,
    Booked,
    BookedForGuests,
    Gala,
    Hall,
    Seats,
    bill,
    for_guests,
    gala,
    insured,
    renamed_step,
    rent,
    to_guests,
    upgrading,
)
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, create_model, model_validator
from typing_extensions import TypedDict

from sagalab.coordinator import step, upgrade
from sagalab.coordinator.core.decide import decide
from sagalab.coordinator.core.field_match import match_fields
from sagalab.coordinator.core.message_shapes import breaking_changes, shape_of
from sagalab.coordinator.core.saga import StateMismatch
from sagalab.coordinator.core.state import SagaState
from sagalab.coordinator.processing import offline
from sagalab.coordinator.testing import SagaFixture, reply
from sagalab.shared import Message
from sagalab.shared.errors import DefinitionError, SagalabError


def start(saga, **data):
    return decide(saga, "g", SagaState(), offline.envelope("gala.booked", "g", data), 0)


def model(**fields):
    return create_model("Model", **fields)


def test_a_start_is_rejected_only_where_a_default_may_replace_an_unknown_field():
    rejected = start(for_guests(1), headcount=5, address={"city": "Oslo"})
    assert (rejected.verdict, rejected.instance) == ("rejected", None)
    assert "'headcount' is dropped while 'guests' takes its default" in rejected.note
    assert "'address.town'" in start(Gala, headcount=5, address={"town": "Oslo"}).note
    assert start(Gala, headcount=5, address={"city": "Oslo"}, theme="gold").verdict == "applied"
    assert start(Gala).verdict == "applied"


def test_a_participant_may_add_a_field_to_its_result():
    class Roomy(Hall):
        floor: int = 0

    class Fuller(Roomy):
        view: str = "sea"

    class Sparse(Hall):
        view: str = "sea"

    operation = rent(Roomy)
    saga = gala(hall=(step(operation), lambda self: Seats()))
    warning = "warning: the unknown field 'view' is dropped while 'floor' takes its default"
    for result, note in (Fuller(room="a"), ""), (Sparse(room="a"), warning):
        SagaFixture(saga).given(Booked()).when(reply(operation.succeeded, result)).then(
            verdict="applied", sent=["authorise"], note=note
        )


class Line(BaseModel):
    count: int = 1


@dataclass
class Box:
    count: int = 1


class Crate(TypedDict):
    label: str
    count: NotRequired[int]
    line: NotRequired[Line]


class Migrating(Line):
    other: int = 0

    @model_validator(mode="before")
    @classmethod
    def from_old(cls, data):
        return {"count": data["old"]}


class Keeping(Line):
    model_config = ConfigDict(extra="allow")


EITHER_NAME = Field(1, validation_alias=AliasChoices("count", "old"))


@pytest.mark.parametrize(
    ("kind", "data", "lost"),
    [
        (list[Line], [{"count": 1}, {"old": 5}], "x[].old"),
        (dict[str, Line], {"a": {"old": 5}}, "x[].old"),
        (Line | None, {"old": 5}, "x.old"),
        (Box, {"old": 5}, "x.old"),
        (list[Crate], [{"label": "a", "old": 5}], "x[].old"),
        (Crate, {"line": {"old": 5}, "count": 1, "label": "a"}, "x.line.old"),
        (Crate, {"label": "a", "count": 1, "line": {"count": 1}, "new": 5}, None),
        (Crate | dict[str, int], {"old": 5}, None),
        (model(old=(int, 0), inner=(Line, ...)), {"inner": {"count": 1, "old": 5}}, "x.inner.old"),
        (model(a=(Line, ...), b=(Line, ...)), {"a": {"count": 1, "new": 5}, "b": {}}, None),
        (model(count=(int, EITHER_NAME), other=(int, 0)), {"old": 5}, None),
        (Migrating, {"old": 5}, None),
        (Keeping, {"old": 5}, None),
        (dict[str, Any], {"old": {"a": 5}}, None),
    ],
)
def test_a_lost_field_is_found_at_any_depth(kind, data, lost):
    loss = match_fields(model(x=(kind, ...)).model_validate({"x": data}), {"x": data}).loss
    assert (loss and loss.split("'")[1]) == lost


class Tree(BaseModel):
    branches: list["Tree"] = []


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        (int, float, None),
        (int, int | None, None),
        (datetime, str, None),
        (Literal["a"], Literal["a", "b"], None),
        (Literal["a", "b"], str, None),
        (Line, Any, None),
        (Tree, Tree | None, None),
        (str, str | Hall, None),
        (Hall, model(room=(str, ...), floor=(int, 0)), None),
        (model(room=(str, ...), floor=(int, 0)), Hall, None),
        (Annotated[int, Field(ge=1)], Annotated[int, Field(ge=0)], None),
        (float, int, "'x' no longer takes number"),
        (int | None, int, "'x' no longer takes null"),
        (str, datetime, "'x' no longer takes string"),
        (Literal["a", "b"], Literal["a"], "'x' no longer takes \"b\""),
        (list[int], list[str], "'x[]' no longer takes integer"),
        (list[Any], list[str], "'x[]' no longer takes any"),
        (int, Annotated[int, Field(le=9)], "'x' has a stricter maximum"),
        (list[Line], list[model(units=(int, 1))], "'x[].count' is gone and 'x[].units' is new"),
        (Line, model(count=(int, ...)), "'x.count' has lost its default"),
        (Line, model(count=(int, 1), unit=(str, ...)), "'x.unit' has no default"),
    ],
)
def test_which_changes_of_a_model_break_its_old_messages(old, new, change):
    changes = list(breaking_changes(*(shape_of(model(x=(kind, ...))) for kind in (old, new))))
    assert [change in found for found in changes] == [True] if change else changes == []


class BookedForTables(Message, type="gala.booked"):
    tables: int = 1


def for_tables(function):
    return gala(
        3,
        BookedForTables,
        hall=(step(RENT), lambda self: Seats(count=self.request.tables)),
        rename=to_guests(),
        seat=upgrading(function, from_version=2, message=BookedForTables, was=BookedForGuests),
    )


def test_a_message_goes_through_the_upgrades_from_its_own_version_on():
    saga = for_tables(lambda data: {"tables": data["guests"] // 10})
    sent = [
        start(saga, **{field: 30}).commands[0].data for field in ("headcount", "guests", "tables")
    ]
    assert sent == [{"count": 3}, {"count": 3}, {"count": 30}]


def test_an_upgrade_that_fails_or_loses_a_field_is_blamed():
    with pytest.raises(SagalabError, match=r"upgrade seat of gala\.booked failed: KeyError"):
        start(for_tables(lambda data: data["chairs"]), guests=30)
    with pytest.raises(SagalabError, match=r"upgrade seat .* 'guests' is dropped"):
        start(for_tables(lambda data: data), guests=30)


def test_the_fixture_rehearses_a_deploy():
    saga = SagaFixture(Gala).given(Booked(), reply(RENT.succeeded, Hall(room="a")))
    with pytest.raises(StateMismatch, match="since=2"):
        saga.deploy(insured(2))
    saga.deploy(insured(2, since=2)).when(AUTHORISE.succeeded).then(sent=["capture"])


def test_even_unchecked_code_does_not_send_a_renamed_step_again():
    state = SagaFixture(Gala).given(Booked(), reply(RENT.succeeded, Hall(room="a"))).stored.copy()
    with pytest.raises(StateMismatch, match='name="payment"'):
        decide(renamed_step(2), "g", state, offline.envelope("cancel", "g", {}), 0)


def same(**keys):
    return upgrading(lambda data: data, **{"from_version": 1, "message": Booked, **keys})


MISTAKES = {
    "cannot be named 'a/b'": lambda: step(RENT, name="a/b"),
    "`since` must be a version from 1": lambda: step(RENT, since=0),
    "`removed_in` must be a version above 2": lambda: step(RENT, since=2, removed_in=2),
    "the class needs version=2": lambda: insured(1, since=2),
    "hall and again are both the step hall": lambda: gala(again=(step(RENT, name="hall"), bill())),
    "in version 2: step extra must come before or after": lambda: gala(
        2, extra=(step(INSURE, since=2), bill())
    ),
    "takes `message`": lambda: upgrade(from_version=1, message=Booked),
    "which has no handler": lambda: gala(2, up=same(message=INSURE.succeeded, was=Hall)),
    "needs a version above it": lambda: gala(1, up=same(was=Hall)),
    "is declared twice": lambda: gala(2, up=same(was=Hall), again=same(was=Line)),
    "would never run": lambda: gala(2, up=same(was=Booked)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_reported_when_the_class_is_made(message):
    with pytest.raises(DefinitionError, match=message):
        MISTAKES[message]()
