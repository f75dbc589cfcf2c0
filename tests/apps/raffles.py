"""A saga whose handler is not pure: its ending depends on the process that runs it."""

from sagalab.coordinator import Saga, on
from sagalab.shared import Message
from sagalab.shared.host import this_host


class Drawn(Message, type="drawn"):
    pass


class Raffle(Saga, type="raffle"):
    @on(Drawn, starts=True)
    def drawn(self, event, ctx):
        ctx.end(f"won-by-{this_host().pid()}")


app = [Raffle]
