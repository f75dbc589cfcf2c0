"""A handler that makes a value that JSON would change fails then, and not at a later record."""

import math
from datetime import date
from typing import Any

import pytest
from pydantic import BaseModel, Field, SecretStr

from sagalab.coordinator import Saga, StepSaga, on, step
from sagalab.coordinator.core.records import LoadedSagas
from sagalab.coordinator.processing import offline
from sagalab.coordinator.testing import SagaFixture
from sagalab.shared import Message, Operation, SagalabError
from sagalab.shared.contracts.purchase import RESERVE, Reserve


class Login(BaseModel):
    token: SecretStr


class Go(Message):
    how: str = "well"


LOG_IN = Operation("door", "log-in", Login, undo="log-out")


class Meter(Saga, type="meter"):
    operations = (LOG_IN,)
    average: float = 0
    seats: int = Field(default=1, ge=1)
    notes: dict[str, Any] = {}

    @on(Go, starts=True, repeats=True)
    def go(self, event, ctx):
        match event.how:
            case "nan":
                self.average = math.nan
            case "out of bounds":
                self.seats = 0
            case "untyped":
                self.notes["at"] = ctx.now
            case "command":
                ctx.send(LOG_IN, Login(token="tok-123"))
            case "compensation":
                ctx.undo(LOG_IN, Login(token="tok-123"))
            case _:
                self.notes["pair"] = (1, 2)


@pytest.mark.parametrize(
    ("how", "field"),
    [
        ("nan", r"Meter\.average"),
        ("out of bounds", r"Meter\.seats"),
        ("untyped", r"Meter\.notes\['at'\]"),
        ("command", r"Login\.token"),
        ("compensation", r"Login\.token"),
    ],
)
def test_the_handler_that_makes_a_bad_value_fails_and_nothing_is_kept(how, field):
    fixture = SagaFixture(Meter).given(Go())
    with pytest.raises(SagalabError, match=f"{field} would not arrive as written"):
        fixture.when(Go(how=how))
    assert (fixture.state, fixture.sent) == (Meter(notes={"pair": [1, 2]}), [])


def test_a_saga_that_has_only_its_request_still_has_that_read_back():
    class Noted(Message, type="noted"):
        notes: dict[str, Any] = {}

    class Notes(StepSaga, type="notes"):
        request: Noted

        @step(RESERVE)
        def room(self) -> Reserve:
            self.request.notes["day"] = date(2030, 1, 1)
            return Reserve(quantity=1)

    with pytest.raises(SagalabError, match=r"request\.notes"):
        offline.handle(Notes, LoadedSagas(), offline.envelope("noted", "n-1", {}))
