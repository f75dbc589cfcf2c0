"""Mistakes in a participant are reported where it is declared."""

import asyncio

import pytest

from sagalab.services import Effect, Participant
from sagalab.services.runtime import queries
from sagalab.services.storage import open_store
from sagalab.shared import Nothing, Operation, Settings
from sagalab.shared.errors import DefinitionError

HOLD = Operation("seats", "hold", Nothing, undo="free")
PRINT = Operation("seats", "print", Nothing, outcomes="printing")


def plain(command, call): ...


async def calling(command, call): ...


MISTAKES = {
    "must be plain": lambda seats: seats.action(HOLD)(calling),
    "must be async": lambda seats: seats.external(HOLD)(plain),
    r"must take \(command, result, call\)": lambda seats: seats.undo(HOLD)(plain),
    "handled twice": lambda seats: [seats.action(HOLD)(plain), seats.external(HOLD)(calling)],
    "declares no undo": lambda seats: seats.undo(PRINT),
    "belongs to seats": lambda seats: Participant("other").action(HOLD),
    "no handler for free": lambda seats: [seats.action(HOLD)(plain), seats.check()],
    "handles no operation": lambda seats: seats.check(),
    "as a list": lambda seats: Participant("seats", sqlite="CREATE TABLE hall (free)"),
    "`async def` that yields": lambda seats: seats.resource(plain),
    "lookup must take": lambda seats: seats.external(HOLD, lookup=asyncio.Event().wait),
    "lookup must be async": lambda seats: seats.external(HOLD, lookup=plain),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_named(words):
    with pytest.raises(DefinitionError, match=words):
        MISTAKES[words](Participant("seats"))


async def test_a_ledger_entry_that_is_none_of_the_commands_breaks_the_books(tmp_path):
    seats, settings = Participant("seats"), Settings(dir=tmp_path)
    seats.action(HOLD)(plain)
    seats.ledger(lambda view: [Effect("show/s-1/seat", "held")])
    async with open_store(seats, settings):
        (complaint,) = queries.run(seats, settings, queries.books())["broken"]
    assert complaint.endswith("'held', which is none of its commands; did you mean 'hold'?")
