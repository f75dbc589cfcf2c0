"""What the audit needs of a participant, which the wire format calls its "books".

These are its operations, their effects (None if it has no ledger), and any broken invariants.
"""

from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator, Sequence
from contextlib import aclosing
from itertools import islice
from typing import Any, NotRequired

from typing_extensions import TypedDict

from ...shared.blocking import Worker
from ...shared.errors import SagalabError, suggest
from ...shared.jetstream.broker import Broker
from ...shared.jetstream.rpc import NoAnswer, ask
from ...shared.questions import Question
from ...shared.settings import Settings
from .. import orm
from ..api.ledger import Effect, LedgerView
from ..api.participant import Participant
from ..protocol.admission import ActionState
from ..protocol.records import OperationRecord
from ..storage import open_reader
from ..storage.base import Reader

# Even with the longest ids, a part is then smaller than the largest message.
PART_ROWS = 500
_TAKE_S_MAX = 10.0


class Books(TypedDict):
    """docs/wire-format.md describes these keys."""

    # The fields of each `Effect`, with its figures as the ledger gives them.
    effects: Sequence[tuple[str, str, Any, Any, Any]] | None
    undoes: dict[str, str]
    operations: dict[str, tuple[str | None, str | None, str | None, float | None]]
    broken: list[str]
    publishes: NotRequired[bool]


def books(
    participant: Participant,
    settings: Settings,
    reader: Reader,
    *,
    prefix: str = "",
    containing: str = "",
) -> Books:
    """All in one answer, for the operations whose ids start with `prefix` and have `containing`."""
    operations = reader.operations(prefix, containing)
    with orm.lend(participant, reader.tx) as loan:
        view = LedgerView(loan.tx, settings, [one.id for one in operations] if prefix else None)
        effects = [e for e in _effects(participant, view) if e.operation_id.startswith(prefix)]
        broken = [] if prefix else _broken_invariants(participant, view)
    broken += _unknown_kinds(participant, {effect.kind for effect in effects})
    effects = [effect for effect in effects if containing in effect.operation_id]
    return _part(participant, operations, effects, broken)


def narrowed(whole: Books, *, prefix: str = "", containing: str = "") -> Books:
    """What `books` would have answered for these arguments."""
    part = only(whole, lambda id: id.startswith(prefix) and containing in id)
    return part | {"broken": []} if prefix else part


def only(whole: Books, is_wanted: Callable[[str], bool]) -> Books:
    effects = whole["effects"] and [effect for effect in whole["effects"] if is_wanted(effect[0])]
    operations = {id: record for id, record in whole["operations"].items() if is_wanted(id)}
    return {**whole, "effects": effects, "operations": operations}


async def books_in_parts(
    participant: Participant, settings: Settings
) -> AsyncGenerator[Books, None]:
    """The whole books from one view of the store, in parts that each have the form of `books`.

    The ledger is called once. If it yields its effects, only one part is in memory at a time.
    """
    # A connection to SQLite belongs to the thread that opened it.
    thread, parts = Worker("books"), _read_parts(participant, settings)
    try:
        while part := await thread.run(lambda: next(parts, None)):
            yield part
    finally:
        thread.run(parts.close)
        thread.close()


async def send_books(participant: Participant, broker: Broker, *, to: str) -> int:
    """Send each part to the subject `to`, and return their number.

    Each is a request, so that the next is not read before the last has been taken.
    """
    count = 0
    async with aclosing(books_in_parts(participant, broker.settings)) as parts:
        async for part in parts:
            try:
                await ask(broker, to, Question("take", object, {**part}), timeout_s=_TAKE_S_MAX)
            except NoAnswer:  # The audit would take that error to mean that this process is down.
                raise SagalabError("the audit has not taken a part of the books") from None
            count += 1
    return count


def _read_parts(participant: Participant, settings: Settings) -> Generator[Books, None, None]:
    with open_reader(participant, settings) as reader, orm.lend(participant, reader.tx) as loan:
        last = ""
        while operations := reader.operations_after(last, PART_ROWS):
            yield _part(participant, operations, [], [])
            last = max(record.id for record in operations)
        view = LedgerView(loan.tx, settings)
        listed, kinds = _effects(participant, view), set()
        while effects := list(islice(listed, PART_ROWS)):
            kinds |= {effect.kind for effect in effects}
            yield _part(participant, [], effects, [])
        broken = _broken_invariants(participant, view) + _unknown_kinds(participant, kinds)
        yield _part(participant, [], [], broken)


def _part(
    participant: Participant,
    operations: Iterable[OperationRecord],
    effects: list[Effect],
    broken: list[str],
) -> Books:
    return {
        "effects": effects if participant.list_effects else None,
        "undoes": {op.undo: op.name for op in participant.operations.values() if op.undo},
        "operations": {
            r.id: (r.name, r.action, r.undo, r.decided_us and r.decided_us / 1e6)
            for r in operations
            if r.action is not ActionState.UNSEEN
        },
        "broken": broken,
        "publishes": bool(participant.events),
    }


def _effects(participant: Participant, view: LedgerView) -> Iterator[Effect]:
    return iter(participant.list_effects(view) if participant.list_effects else ())


def _broken_invariants(participant: Participant, view: LedgerView) -> list[str]:
    return [text for check in participant.invariants for text in check(view)]


def _unknown_kinds(participant: Participant, kinds: set[str]) -> list[str]:
    return [
        f"its ledger has the kind {kind!r}, which is none of its commands; "
        + suggest(kind, participant.operations)
        for kind in sorted(kinds - participant.operations.keys())
    ]
