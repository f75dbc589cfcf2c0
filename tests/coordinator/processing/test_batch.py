"""Whatever users' code does with a record must be that record's failure, not the process's."""

import pytest
from pydantic import ValidationError, field_validator

from sagalab.coordinator import Saga, Standing, deadline, on
from sagalab.coordinator.core.records import LoadedSagas, Record
from sagalab.coordinator.processing.batch import Batch, decode
from sagalab.shared import Message
from sagalab.shared.wire.envelope import Envelope


class Ordered(Message):
    order: str
    amount_cents: int = 1
    days: float = 1

    @field_validator("order", mode="before")
    @classmethod
    def tidy(cls, value):
        return value.strip()


class Careless(Saga, type="careless"):
    amount_cents: int = 0

    @on(Ordered, by="order", starts=True)
    def ordered(self, event, ctx):
        self.amount_cents = event.amount_cents
        ctx.schedule("due", times=event.days)

    @deadline("due", after="1d")
    def due(self, ctx):
        ctx.end()

    def standing(self):
        return Standing(status="open", at_risk_cents=self.amount_cents)


@pytest.mark.parametrize(
    ("data", "error"),
    [
        ({"order": 5}, AttributeError),
        ({"order": "o-1", "amount_cents": 10**19}, ValidationError),
        ({"order": "o-1", "days": "inf"}, ValueError),
    ],
)
def test_it_fails_in_the_batch_where_it_becomes_a_stall(data, error):
    message = Envelope(id="m", source="test", type="Ordered", subject="o-1", data=data)
    item = decode(Careless.definition, Record(1, 1, message.encode()))
    batch = Batch(Careless, [item], LoadedSagas(), set())
    with pytest.raises(error):
        batch.run()
    assert batch.done == []
