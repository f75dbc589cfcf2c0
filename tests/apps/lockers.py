"""Sagas whose messages are written as programs in other languages write them."""

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from sagalab.coordinator import Saga, StepSaga, on, step
from sagalab.services import Participant
from sagalab.shared import Message, Nothing, Operation, SourcedEvent

CAMEL_CASE = ConfigDict(alias_generator=to_camel)


class Rented(Message):
    model_config = CAMEL_CASE
    locker_id: str


class Doors(BaseModel):
    numbers: list[int] = [1]


class Opened(SourcedEvent):
    model_config = CAMEL_CASE
    locker_id: str
    number: int


class Returned(Message):
    model_config = CAMEL_CASE
    locker_id: str


OPEN = Operation("wall", "open", Nothing, result=Doors)
wall = Participant("wall", events=[Opened])


@wall.action(OPEN)
def open_doors(command, call):
    for number in range(16):
        call.emit(Opened(lockerId=call.saga_id, number=number), subject=f"door-{number}")
    return Doors()


class Rental(StepSaga, type="rental"):
    request: Rented
    id_field = "locker_id"

    @step(OPEN, harmless=True)
    def doors(self) -> Nothing:
        return Nothing()


class Logbook(Saga, type="logbook"):
    numbers: list[int] = []

    @on(Rented, by="locker_id", starts=True)
    def rented(self, event, ctx):
        pass

    @on(Opened, by="locker_id")
    def opened(self, event, ctx):
        self.numbers.append(event.number)

    @on(Returned, by="locker_id")
    def returned(self, event, ctx):
        ctx.end("returned")


app = [Rental, Logbook, wall]
