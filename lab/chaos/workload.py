"""The sagas that a chaos schedule starts, and the messages that it sends them."""

import inspect
from collections import Counter
from collections.abc import Iterable, Iterator
from random import Random
from typing import NamedTuple, cast

from pydantic import ValidationError

from ...coordinator import Saga
from ...coordinator.core.cron import times_after
from ...coordinator.core.definition import Handler
from ...coordinator.core.operator_messages import OPERATOR_MESSAGES
from ...coordinator.processing.offline import example_messages
from ...coordinator.sagas import Purchase, Transfer
from ...services import Participant
from ...shared import Message, SagalabError
from ...shared.values import Json
from ...shared.wire.data import from_data, to_data
from ..app import App
from ..messages import sendable, without_nulls
from ..operating.actions import id_prefix
from ..simulation.world import BEGINS
from .business_keys import fields_in_keys, numbered

SAGAS, SAGAS_RATE_MAX = 40, 20
PURCHASES, PURCHASES_RATE_MAX = 300, 200
# Not the present, since a seed must give the same schedule on any day.
_SCHEDULED_AFTER_S = int(BEGINS.timestamp())

# The last two fail: one before any money moves, and one that must pay the debit back.
_TRANSFERS: tuple[Json, ...] = (
    {"source": "alice", "target": "bob"},
    {"source": "bob", "target": "carol"},
    {"source": "carol", "target": "alice", "amount_cents": 1_000_000_00},
    {"source": "alice", "target": "nobody"},
)


class Workload(NamedTuple):
    # Every type that runs, children included.
    saga_types: list[str]
    # How many sagas of each type the scenario itself starts.
    counts: Counter[str]
    # For how long they are placed.
    stream_s: float
    # The timeouts to choose from. With less, a saga of several steps would seldom reach its last.
    timeouts_s: tuple[float, ...]
    # The scenario's tables that start them, send them messages and say what to expect.
    tables: Json


def purchases_and_transfers(app: App, dice: Random, count: int, least_s: float) -> Workload:
    stream_s = max(least_s, count / PURCHASES_RATE_MAX)
    each = max(1, count // 20)
    counts = Counter(purchase=count, transfer=each * len(_TRANSFERS))
    stock = round(count * dice.uniform(0.6, 1.2))
    tables = {
        "purchases": {"count": count, "stock": stock, "rate": count / stream_s},
        "start": [
            {"type": "transfer", "data": data, "count": each, "rate": each / stream_s}
            for data in _TRANSFERS
        ],
        "expect": {"started": counts.total()},
    }
    return Workload(app.with_children(counts), counts, stream_s, (0.5, 1, 2), tables)


def from_examples(app: App, dice: Random, count: int, least_s: float) -> Workload:
    """The sagas are shared among the starting examples, and each example gets at least one."""
    stream_s = max(least_s, count / SAGAS_RATE_MAX)
    starts, counts = _starts(app, count, stream_s), Counter[str]()
    for start in starts:
        counts[start["type"]] += start["count"]
    tables = {"start": starts, "send": list(_sends(app, dice))}
    return Workload(app.default_sagas, counts, stream_s, (2, 3, 4), tables)


def has_own_sagas(app: App) -> bool:
    """Whether the app has more than the shipped sagas, or variants that send the same commands."""
    return not all(
        any(
            issubclass(saga, shipped)
            and saga.definition.type == shipped.definition.type
            and saga.definition.operations == shipped.definition.operations
            for shipped in (Purchase, Transfer)
        )
        for saga in map(app.saga, app.default_sagas)
    )


def participants_of(app: App, saga_types: Iterable[str]) -> list[Participant]:
    """The participants that the lab starts and that these sagas send commands to."""
    names = dict.fromkeys(operation.participant for operation in app.operations(saga_types))
    return [app.participants[name] for name in names if name in app.participants]


def source_of(saga: type[Saga]) -> str:
    """A workflow declares neither its timers nor its rounds, so they are guessed from this."""
    try:
        return inspect.getsource(getattr(saga, "run", saga))
    except (OSError, TypeError):
        return ""


def continues(saga: type[Saga]) -> bool:
    return "continue_as_new" in source_of(saga)


def ms(seconds: float) -> str:
    return f"{round(1000 * seconds) or 1}ms"


def _starts(app: App, sagas: int, stream_s: float) -> list[Json]:
    """Children are left to their parents, and what a participant's event starts is left to it."""
    classes = [app.sagas[saga_type] for saga_type in app.default_sagas]
    if not classes:
        raise SagalabError("the app has no saga to start: add one, or leave out --sagas")
    children = {child for saga in classes for child in saga.definition.children}
    examples = [
        (saga, handler, example)
        for saga in classes
        if saga.definition.type not in children
        for handler in saga.definition.starters
        if saga.definition.started_through or not _is_published(app, handler)
        for example in _starting_examples(app, saga, handler)
    ]
    if not examples:
        raise SagalabError(
            "every saga of the app is started by a participant's event, and no saga causes one: "
            "add the saga that does, or declare the operation that does as `started_through`"
        )
    each, extra = divmod(max(sagas, len(examples)), len(examples))
    starts: list[Json] = []
    for index, (saga, handler, example) in enumerate(examples):
        count = each + (index < extra)
        keyed = [name for name in fields_in_keys(saga, example) if name != handler.id_key]
        # A few keep the example's own keys, so that keys are also contended for.
        alike = min(count, max(2, count // 4)) if keyed else count
        start = {"type": saga.definition.type, "data": _as_data(saga, handler, example)}
        starts.append(start | {"count": alike, "rate": alike / stream_s})
        for number in range(alike, count):
            data = _as_data(saga, handler, numbered(example, keyed, number))
            at = ms(stream_s * (number - alike) / (count - alike))
            starts.append(start | {"data": data, "count": 1, "at": at})
    return starts


def _starting_examples(app: App, saga: type[Saga], handler: Handler) -> list[Message]:
    """A saga that has no example may have a schedule, which can make its request."""
    try:
        return _examples(saga, handler)
    except SagalabError:
        requests = [
            one.prepare(next(times_after(one.cron, one.zone, _SCHEDULED_AFTER_S)))
            for one in app.schedules
            if one.saga.definition.type == saga.definition.type
        ]
        if not requests:
            raise
        fitting = (one for one in requests if saga.definition.handlers[one.type] is handler)
        return [cast(Message, from_data(handler.model, one.data)) for one in fitting]


def _sends(app: App, dice: Random) -> Iterator[Json]:
    """Each example of each message has a rhythm of its own, so sagas get them in many orders."""
    for saga in map(app.saga, app.default_sagas):
        for message_type, handler in sendable(saga).items():
            if handler.model in OPERATOR_MESSAGES or _is_published(app, handler):
                continue
            for example in _examples(saga, handler):
                data = _as_data(saga, handler, example)
                to = {"type": saga.definition.type, "saga": "*"}
                rhythm = {"at": ms(dice.uniform(0.5, 2)), "every": ms(dice.uniform(1, 3))}
                yield to | {"message": message_type, "data": data} | rhythm


def _is_published(app: App, handler: Handler) -> bool:
    """Whether a participant in the lab sends this event. A made-up one would hide its loss."""
    own = (app.participants[name] for name in app.default_participants)
    used = participants_of(app, app.default_sagas)
    return any(handler.model in participant.events for participant in (*used, *own))


def _examples(saga: type[Saga], handler: Handler) -> list[Message]:
    return example_messages(saga, handler, f"{id_prefix(saga.definition.type)}-1")


def _as_data(saga: type[Saga], handler: Handler, example: Message) -> Json:
    """As a scenario holds it: without the saga's id, and without nulls."""
    data = without_nulls(to_data(example))
    if not _rebuilds(example, data):
        raise SagalabError(
            f"an example of {handler.model.__name__} in {saga.__name__} has a None, which a "
            "schedule cannot hold: give that field a value, or make None its default"
        )
    return {name: value for name, value in data.items() if name != handler.id_key}


def _rebuilds(example: Message, data: Json) -> bool:
    try:
        return to_data(from_data(type(example), data)) == to_data(example)
    except ValidationError:
        return False
