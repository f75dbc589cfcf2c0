"""Mistakes in a participant are reported where it is declared."""

import pytest

from sagalab.services import Participant
from sagalab.shared import Nothing, Operation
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
    "lookup must be async": lambda seats: seats.external(HOLD, lookup=plain),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_named(words):
    with pytest.raises(DefinitionError, match=words):
        MISTAKES[words](Participant("seats"))
