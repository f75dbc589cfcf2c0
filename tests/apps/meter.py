"""A participant that publishes numbers by both paths, and a saga type for each that lists them."""

from pydantic import BaseModel

from sagalab.coordinator import Saga, on
from sagalab.services import Participant
from sagalab.shared import Event, Message, Operation, SourcedEvent


class Number(BaseModel):
    number: int


class Opened(Message):
    pass


class Ticked(SourcedEvent):
    number: int


class Blinked(Event):
    number: int


TICK = Operation("meter", "tick", Number)
meter = Participant("meter", events=[Ticked, Blinked])


@meter.action(TICK)
def tick(command, call):
    call.emit(Ticked(number=command.number), subject="m")
    call.emit(Blinked(number=command.number), subject="m")


class Listing(Saga):
    numbers: tuple[int, ...] = ()

    @on(Opened, starts=True)
    def on_opened(self, event, ctx):
        pass


class Ticks(Listing, type="ticks"):
    @on(Ticked)
    def on_ticked(self, event, ctx):
        self.numbers += (event.number,)


class Blinks(Listing, type="blinks"):
    @on(Blinked)
    def on_blinked(self, event, ctx):
        self.numbers += (event.number,)


app = [Ticks, Blinks, meter]
