"""What an operator does to a running lab. The command line and the inspector both use these."""

import asyncio
import getpass
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from ...coordinator import Cancel, Key, Receipt, Resolve, Retry, Saga, Terminate
from ...coordinator.storage import queries
from ...coordinator.storage.queries.answers import SagaAddress
from ...shared import Message, OutcomeUnknown, Question, SagalabError
from ...shared.errors import StreamFull
from ...shared.host import monotonic
from ...shared.ids import random_hex
from ...shared.process import together
from ...shared.wire.data import to_data
from ...shared.wire.labels import Labels
from ..histories.calls import named
from ..messages import message_for, sendable
from ..reading.view import LabView, NoSuchSaga
from ..status.status import holder_status
from .previews import Preview, preview_message

IN_FLIGHT = 200
_NAMED_MAX = 20
_ROOM_POLL_S = 0.2

# A saga's type, its id, and the message to send to it.
Telling = tuple[str, str, Message]


def id_prefix(saga_type: str) -> str:
    return "p" if saga_type == "purchase" else saga_type


class Numbering(NamedTuple):
    """The ids of a batch of sagas, in a form that is short enough to give again."""

    prefix: str
    first: int
    size: int

    def ids(self) -> list[str]:
        return [f"{self.prefix}-{n}" for n in range(self.first, self.first + self.size)]

    def __str__(self) -> str:
        last = f" to {self.prefix}-{self.first + self.size - 1}" if self.size > 1 else ""
        return f"{self.prefix}-{self.first}{last}"


async def new_numbering(view: LabView, saga_type: str, count: int) -> Numbering:
    """Choose new ids. A lab keeps a counter in its directory; elsewhere a random prefix is used."""
    prefix = id_prefix(saga_type)
    if not view.manifest:
        return Numbering(f"{prefix}-{random_hex(16)}", 1, count)
    while True:
        numbering = Numbering(prefix, view.directory.take_numbers(saga_type, count), count)
        # Someone may have chosen one of these ids by hand.
        if not (await view.ask_saga(saga_type, queries.sagas(ids=numbering.ids())))["sagas"]:
            return numbering


async def start_sagas(
    view: LabView,
    saga: type[Saga],
    starts: Iterable[tuple[Message, str]],
    *,
    labels: Labels | None = None,
    rate: float | None = None,
    timeout_s: float | None = 10.0,
    waits_for_room: bool = False,
    on_receipt: Callable[[Receipt], object] = lambda receipt: None,
) -> list[Receipt]:
    """Start each (event, id), and note those accepted for the audit.

    Any failure that may have left some of them started is an `OutcomeUnknown`.
    """
    saga_type, client = view.saga_type(saga.definition.type), view.client
    numbered, began = enumerate(starts), monotonic()
    receipts: dict[int, Receipt] = {}
    begun = 0

    async def lane() -> None:
        nonlocal begun
        for number, (event, saga_id) in numbered:
            if rate:
                await asyncio.sleep(began + number / rate - monotonic())
            begun += 1
            start = partial(
                client.start, saga, event, id=saga_id, labels=labels, timeout_s=timeout_s
            )
            receipt = receipts[number] = await (
                when_there_is_room(start) if waits_for_room else start()
            )
            if receipt.accepted and view.manifest:
                view.directory.note_accepted(saga_type, [saga_id])
            on_receipt(receipt)

    try:
        await together(*(lane() for _ in range(IN_FLIGHT)))
    except SagalabError as error:
        if _may_have_arrived(error, begun, len(receipts)):
            # The client's own advice is about one start, and in terms of Python.
            cause = error.problem if isinstance(error, OutcomeUnknown) else error
            accepted = sum(receipt.accepted for receipt in receipts.values())
            so_far = f"{accepted:,} accepted, and then " if accepted else ""
            raise OutcomeUnknown(f"{so_far}{cause}") from None
        raise
    return [receipts[number] for number in sorted(receipts)]


async def when_there_is_room(send: Callable[[], Awaitable[Receipt]]) -> Receipt:
    """Send again for as long as a full stream refuses it."""
    while True:
        with suppress(StreamFull):
            return await send()
        await asyncio.sleep(_ROOM_POLL_S)


def _may_have_arrived(error: SagalabError, begun: int, answered: int) -> bool:
    """Whether any message of a batch may have arrived.

    A full stream can accept one message and refuse the next.
    """
    is_partly_refused = isinstance(error, StreamFull) and begun > 1
    return isinstance(error, OutcomeUnknown) or is_partly_refused or answered > 0


def cancellations(sagas: Sequence[SagaAddress], reason: str) -> list[Telling]:
    message = Cancel(reason=reason, by=getpass.getuser())
    return [(saga["type"], saga["id"], message) for saga in sagas]


def terminations(sagas: Sequence[SagaAddress], reason: str) -> list[Telling]:
    if not reason.strip():
        raise SagalabError("give the reason for terminating it")
    message = Terminate(reason=reason, by=getpass.getuser())
    return [(saga["type"], saga["id"], message) for saga in sagas]


def retries(sagas: Sequence[SagaAddress]) -> list[Telling]:
    message = Retry(by=getpass.getuser())
    return [(saga["type"], saga["id"], message) for saga in sagas]


async def message_to(
    view: LabView, saga_type: str, saga_id: str, message_type: str, data: dict[str, Any]
) -> Telling:
    """A message for a saga that exists, once its data is checked."""
    saga = view.saga_class(saga_type)
    message = message_for(saga, saga_id, message_type, data)
    if not sendable(saga)[message_type].starts:
        await type_of(view, saga_id, saga_type)  # A mistyped id would leave an orphan for good.
    return saga_type, saga_id, message


async def ask(
    view: LabView,
    saga_type: str,
    recipient: str | Key,
    question: Question[Any],
    message_id: str | None,
    timeout_s: float | None,
) -> object:
    """The answer, as JSON has it."""
    saga = view.saga_class(saga_type)
    try:
        answer = await view.client.ask(
            saga, recipient, question, message_id=message_id, timeout_s=timeout_s
        )
    except OutcomeUnknown as error:  # The client's own advice is in terms of Python.
        raise OutcomeUnknown(error.problem) from None
    return to_data(question.answer_model()(value=answer))["value"]


async def type_of(view: LabView, saga_id: str, saga_type: str | None) -> str:
    """The saga's type. If the caller names it, the saga's start may still be waiting in the log."""
    try:
        return (await view.find(saga_id, saga_type))["type"]
    except NoSuchSaga:
        if saga_type and (await holder_status(view.client.broker, saga_type))["lag"]:
            return saga_type
        raise


def _by_saga(tellings: Sequence[Telling]) -> list[list[int]]:
    """The indexes of each saga's messages."""
    groups: dict[object, list[int]] = defaultdict(list)
    for index, (saga_type, saga_id, _) in enumerate(tellings):
        groups[saga_type, saga_id].append(index)
    return list(groups.values())


async def tell(
    view: LabView, tellings: Sequence[Telling], message_id: str | None = None
) -> list[Receipt]:
    """Send the messages, in order for each saga, and return their receipts in the order given."""
    client, groups = view.client, _by_saga(tellings)
    receipts: dict[int, Receipt] = {}
    pending = iter(groups)

    async def lane() -> None:
        for indexes in pending:
            for index in indexes:
                receipts[index] = await client.send(*tellings[index], message_id=message_id)

    try:
        await together(*(lane() for _ in range(IN_FLIGHT)))
    except SagalabError as error:
        if not _may_have_arrived(error, len(groups), len(receipts)):
            raise
        ids = [*dict.fromkeys(t[1] for index, t in enumerate(tellings) if index not in receipts)]
        which = named(ids, _NAMED_MAX)
        raise OutcomeUnknown(f"the outcome for {which} is unknown: {error}") from None
    return [receipts[index] for index in range(len(tellings))]


async def rehearse(view: LabView, tellings: Sequence[Telling]) -> list[tuple[Receipt, Preview]]:
    """What `tell` would come to. Nothing is kept or sent."""
    client, pending = view.client, iter(_by_saga(tellings))
    found: dict[int, tuple[Receipt, Preview]] = {}

    async def lane() -> None:
        for indexes in pending:
            saga_type, saga_id, _ = tellings[indexes[0]]
            saga = await view.saga(saga_type, saga_id)
            # A ruling is not offered unchecked, so for one the holder's refusal stands.
            has_ruling = any(isinstance(tellings[index][2], Resolve) for index in indexes)
            if saga and saga["parked"] and saga["parked"]["kind"] != "function" and not has_ruling:
                # Its handlers cannot be run, which must not hide what becomes of the others.
                queued = Receipt(saga_id, "queued", saga["status"], "it is parked")
                warning = "It waits behind the record that the saga is parked on."
                found.update(dict.fromkeys(indexes, (queued, Preview(warnings=[warning]))))
                continue
            answers = await client.preview(saga_type, [tellings[index][1:] for index in indexes])
            for index, answer in zip(indexes, answers, strict=True):
                preview = await preview_message(view, saga, tellings[index][2], *answer)
                found[index] = answer[0], preview

    await together(*(lane() for _ in range(IN_FLIGHT // 10)))
    return [found[index] for index in range(len(tellings))]


async def parked_by_type(
    view: LabView, saga_ids: Sequence[str] | None, saga_type: str | None
) -> dict[str, list[str]]:
    """The ids of parked sagas: those named, each of which must be parked, or all."""
    found = (await view.sagas(queries.sagas(parked=True, ids=saga_ids or None), saga_type))["sagas"]
    counts = Counter(saga["id"] for saga in found)
    for saga_id in saga_ids or ():
        if not counts[saga_id]:
            raise SagalabError(f"{saga_id} is not parked; `sagalab list --parked` shows which are")
        if counts[saga_id] > 1:
            raise SagalabError(f"several saga types have a parked {saga_id}: choose with --type")
    by_type: dict[str, list[str]] = {}
    for saga in found:
        by_type.setdefault(saga["type"], []).append(saga["id"])
    return by_type
