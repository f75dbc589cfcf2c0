"""A chaos schedule for a user's own app, made from what its sagas and participants declare."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from random import Random

from pydantic import ValidationError

from ...coordinator import Cancel, Saga
from ...coordinator.core.definition import STEP_TIMEOUT_PREFIX, TIMER_PREFIX, Handler
from ...coordinator.core.operator_messages import OPERATOR_MESSAGES
from ...coordinator.node import declared_deadlines
from ...coordinator.processing.offline import example_messages
from ...coordinator.sagas import Purchase, Transfer
from ...coordinator.steps.protocol import ESCALATE_AFTER, INQUIRE_AFTER, REMIND_AFTER, TIMEOUT
from ...coordinator.workflows.function import RESEND_AFTER, RESUME_AFTER
from ...services import Participant
from ...shared import Message, SagalabError
from ...shared.faults.rules import Rule
from ...shared.values import Json
from ...shared.wire.data import from_data, to_data
from ...shared.wire.messages import INQUIRE
from ..app import App, sendable, without_nulls
from ..faults.vocabulary import Vocabulary
from ..operating.actions import id_prefix
from ..scenarios.scenario import Scenario
from .schedule import (
    SETTLE_S_MAX,
    Targets,
    add_faults,
    draw_cancels,
    draw_processes,
    ms,
    stream_seconds,
)

SAGAS = 40
RATE_MAX = 20
# A deadline of the app's own that is longer than this is shortened, so that it can fire in a run.
DEADLINE_S_MAX = 2.0

_PROTOCOL_DEADLINES = (
    TIMEOUT,
    INQUIRE_AFTER,
    REMIND_AFTER,
    ESCALATE_AFTER,
    RESEND_AFTER,
    RESUME_AFTER,
)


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


def app_schedule(
    app: App, seed: int, sagas: int = SAGAS, *, brokers: int = 1, own_broker: bool = True
) -> Scenario:
    """`sagas` are shared among the starting examples, and each example gets at least one."""
    dice = Random(seed)
    stream_s = stream_seconds(sagas, RATE_MAX, brokers)
    # A saga of several steps needs longer than a purchase to come to its last.
    heal_s = stream_s + 4
    starts = _starts(app, sagas, stream_s)
    types = list(dict.fromkeys(start["type"] for start in starts))
    counts = {t: sum(start["count"] for start in starts if start["type"] == t) for t in types}
    cancels = [
        cancel
        for saga_type, count in counts.items()
        if Cancel.message_type in app.sagas[saga_type].definition.handlers
        for cancel in draw_cancels(dice, id_prefix(saga_type), count, stream_s, 1 + count // 20)
    ]
    total = sum(counts.values())
    tables = {
        "description": f"Random faults over {total:,} sagas of the app, from seed {seed}.",
        "seed": seed,
        "start": starts,
        "cancel": cancels,
        "send": list(_sends(app, dice)),
        "timing": _deadlines(app, dice)
        | {"lease": "1s", "heal_at": ms(heal_s), "run_for": ms(heal_s + SETTLE_S_MAX)},
        "processes": draw_processes(dice, brokers),
        "expect": {"open": 0} | ({"audit": "not audited"} if without_ledger(app) else {}),
    }
    scenario = Scenario.parse({k: v for k, v in tables.items() if v != []}, name=f"chaos-{seed}")
    targets = _targets(app, types[0], counts[types[0]])
    scenario.fault = [Rule.model_validate(table) for table in _in_every_seed(dice, targets)]
    add_faults(scenario, dice, targets, stream_s, own_broker=own_broker)
    return scenario


def without_ledger(app: App) -> set[str]:
    """The participants that the audit cannot check, because they do not list their effects."""
    return {participant.name for participant in _used(app) if not participant.list_effects}


def _used(app: App) -> list[Participant]:
    """The participants that the lab starts and that the app's sagas send commands to."""
    names = dict.fromkeys(operation.participant for operation in app.operations(app.default_sagas))
    return [app.participants[name] for name in names if name in app.participants]


def _starts(app: App, sagas: int, stream_s: float) -> list[Json]:
    """Children are left to their parents, and what a participant's event starts is left to it."""
    classes = [app.sagas[saga_type] for saga_type in app.default_sagas]
    if not classes:
        raise SagalabError("the app has no saga to start: add one, or leave out --sagas")
    children = {child for saga in classes for child in saga.definition.children}
    examples = [
        (saga.definition.type, data)
        for saga in classes
        if saga.definition.type not in children
        for handler in saga.definition.starters
        if saga.definition.started_through or not _is_published(app, handler)
        for data in _examples(saga, handler)
    ]
    if not examples:
        raise SagalabError(
            "every saga of the app is started by a participant's event, and no saga causes one: "
            "add the saga that does, or declare the operation that does as `started_through`"
        )
    each, extra = divmod(max(sagas, len(examples)), len(examples))
    counts = [each + (index < extra) for index in range(len(examples))]
    return [
        {"type": saga_type, "data": data, "count": count, "rate": count / stream_s}
        for (saga_type, data), count in zip(examples, counts, strict=True)
    ]


def _sends(app: App, dice: Random) -> Iterator[Json]:
    """Each example of each message has a rhythm of its own, so sagas get them in many orders."""
    for saga in map(app.saga, app.default_sagas):
        for message_type, handler in sendable(saga).items():
            if handler.model in OPERATOR_MESSAGES or _is_published(app, handler):
                continue
            for data in _examples(saga, handler):
                to = {"type": saga.definition.type, "saga": "*"}
                rhythm = {"at": ms(dice.uniform(0.5, 2)), "every": ms(dice.uniform(1, 3))}
                yield to | {"message": message_type, "data": data} | rhythm


def _is_published(app: App, handler: Handler) -> bool:
    """Whether a participant in the lab sends this event. A made-up one would hide its loss."""
    own = (app.participants[name] for name in app.default_participants)
    return any(handler.model in participant.events for participant in (*_used(app), *own))


def _examples(saga: type[Saga], handler: Handler) -> Iterator[Json]:
    """The data of each example as a scenario holds it: without the saga's id, and without nulls."""
    for example in example_messages(saga, handler, f"{id_prefix(saga.definition.type)}-1"):
        data = without_nulls(to_data(example))
        if not _rebuilds(example, data):
            raise SagalabError(
                f"an example of {handler.model.__name__} in {saga.__name__} has a None, which a "
                "schedule cannot hold: give that field a value, or make None its default"
            )
        yield {name: value for name, value in data.items() if name != handler.id_key}


def _rebuilds(example: Message, data: Json) -> bool:
    try:
        return to_data(from_data(type(example), data)) == to_data(example)
    except ValidationError:
        return False


def _deadlines(app: App, dice: Random) -> Json:
    """Short enough to fire in a run. The app's own deadlines keep their order."""
    definitions = [app.sagas[saga_type].definition for saga_type in app.default_sagas]
    timeout = dice.choice(("2s", "3s", "4s"))
    short = {
        TIMEOUT: timeout,
        INQUIRE_AFTER: dice.choice(("250ms", "500ms")),
        REMIND_AFTER: "1500ms",
        ESCALATE_AFTER: "3s",
        RESEND_AFTER: "500ms",
    }
    declared = {name for definition in definitions for name in declared_deadlines(definition)}
    timing = {name: duration for name, duration in short.items() if name in declared}
    has_workflows = any(definition.is_workflow for definition in definitions)
    if has_workflows or any(name.startswith(STEP_TIMEOUT_PREFIX) for name in declared):
        timing[f"{STEP_TIMEOUT_PREFIX}*"] = timeout
    if has_workflows:
        timing[f"{TIMER_PREFIX}*"] = dice.choice(("1s", "2s", "3s"))
    for definition in definitions:
        own = [one for one in definition.deadlines.values() if one.name not in _PROTOCOL_DEADLINES]
        # One with no duration never fires in production, so it does not here.
        long = {
            one.name: one.after_s for one in own if one.after_s and one.after_s > DEADLINE_S_MAX
        }
        durations = sorted(set(long.values()))
        for name, after_s in long.items():
            rank = 1 + durations.index(after_s)
            timing[f"{definition.type}.{name}"] = ms(DEADLINE_S_MAX + rank)
    return timing


def _targets(app: App, first_type: str, count: int) -> Targets:
    types = app.default_sagas
    definitions = [app.sagas[saga_type].definition for saga_type in types]
    known = Vocabulary(app, types, ())
    # The operation through which a saga starts is left out: a refused start is no saga at all.
    operations = [operation for definition in definitions for operation in definition.operations]
    commands = [command for operation in operations for command in operation.commands]
    successes = [operation.succeeded.message_type for operation in operations]
    children = [child for definition in definitions for child in definition.children]
    events = _matching(
        known.handled,
        *successes,
        *("*", "*.confirmed", "*.failed", TIMEOUT),
        *(name for one in definitions for name, h in one.handlers.items() if h.is_request),
        *(handler.message_type for one in definitions for handler in one.domain_events),
        *(pattern for child in children for pattern in (f"child.{child}", f"child.{child}.*")),
        *(["key.*"] if any(definition.receives for definition in definitions) else []),
    )
    return Targets(
        saga_types=types,
        participants=[participant.name for participant in _used(app)],
        calling_out=[
            participant.name
            for participant in _used(app)
            if any(handler.is_external for handler in participant.handlers.values())
        ],
        messages=[*commands, *events, *([INQUIRE] if operations else [])],
        commands=commands,
        actions=[operation.name for operation in operations],
        outcomes=successes if TIMEOUT in known.handled else [],
        events=events,
        fragile_event=app.sagas[first_type].definition.starters[0].message_type,
        id_prefix=id_prefix(first_type),
        saga_count=count,
        rarely_used={},
    )


def _matching(names: set[str], *patterns: str) -> list[str]:
    """The patterns that match one of the names."""
    return [p for p in dict.fromkeys(patterns) if any(fnmatchcase(name, p) for name in names)]


def _in_every_seed(dice: Random, targets: Targets) -> Iterator[Json]:
    """An app has many messages, and a few rules that name one each would leave most of them alone.

    An external call is where a participant's own code has to keep an effect from happening twice.
    """
    yield {"do": "drop", "on": "*", "probability": 0.01}
    yield {"do": "delay", "on": "*", "probability": 0.03, "by": ms(dice.random()), "jitter": "1s"}
    yield {"do": "duplicate", "on": "*", "probability": 0.05, "by": ms(dice.random())}
    if targets.calling_out:
        process = dice.choice(targets.calling_out)
        yield {"do": "crash", "process": process, "point": "after-gateway", "probability": 0.3}
