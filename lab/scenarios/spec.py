"""Checks a scenario against its sagas, and works out the processes, settings and rules it needs.

Every error in a scenario is found here, before anything is created or started.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

from ...coordinator import Key, Saga
from ...coordinator.core.backoff import BACKOFF_MAX
from ...coordinator.core.deadline_names import deadline_names
from ...coordinator.node import check_settings
from ...coordinator.steps.calls import TIMEOUT
from ...coordinator.steps.resending import INQUIRE_AFTER
from ...shared import Message, Question, Settings
from ...shared.errors import SagalabError, suggest
from ...shared.faults.rules import Rule
from ...shared.values import Json, check_id, format_duration
from ...shared.wire.envelope import MESSAGE_BYTES_MAX
from ..app import App, load_app
from ..faults.vocabulary import Vocabulary, check_lab_allows
from ..messages import message_for, sendable, starting_event
from ..operating.actions import id_prefix
from ..processes.brokers import broker_names
from .options import OptionNames
from .repeated_sends import Repeat
from .replayable import check_can_be_simulated
from .result import count_names
from .scenario import SAGAS_MAX, Expect, Scenario, ScheduledMessage, Start, Timing

# A scenario's timeout for a class that declares none.
TIMEOUT_S = 2.0
# In a scenario, back-off grows to this many times `inquire_after`, and to this many seconds.
BACKOFF_TIMES_MAX, BACKOFF_S_MAX = 4, 4.0


class Series(NamedTuple):
    """Sagas that are started with the same data and numbered ids."""

    saga: type[Saga]
    start: Start
    prefix: str
    first: int
    # For a single saga whose data holds its id.
    own_id: str | None = None

    def ids(self) -> Iterator[str]:
        for number in range(self.first, self.first + self.start.count):
            yield self.own_id or f"{self.prefix}-{number}"

    def matching(self, pattern: str) -> list[str]:
        return [saga_id for saga_id in self.ids() if fnmatchcase(saga_id, pattern)]

    def events(self) -> Iterator[tuple[Message, str]]:
        return (starting_event(self.saga, self.start.data, saga_id) for saga_id in self.ids())


class Send(NamedTuple):
    """A scenario's [[send]], checked against its saga. A pattern gives one for each saga."""

    number: int
    saga: type[Saga]
    recipient: str | Key
    message: Message
    message_id: str | None
    at: float


@dataclass(frozen=True)
class LabSpec:
    scenario: Scenario
    settings: Settings
    app: App
    saga_types: list[str]
    participants: list[str]
    coordinators: list[str]
    series: list[Series]
    rules: list[Rule]
    # A persistent lab, started by `up`, runs until `down` and can be given any fault later.
    persistent: bool = False
    sends: Sequence[Send] = ()
    repeats: Sequence[Repeat] = ()
    # A sentence about each option that may have no effect.
    option_doubts: Sequence[str] = ()
    is_simulated: bool = False
    # The settings that it was built from.
    given: Settings = field(kw_only=True)


def build_spec(
    scenario: Scenario,
    settings: Settings,
    *,
    persistent: bool = False,
    simulated: bool = False,
    app: App | None = None,
) -> LabSpec:
    given = settings
    given_deadlines, given_options = set(settings.deadlines), settings.options
    try:
        if simulated:
            check_can_be_simulated(scenario, settings)
        elif scenario.simulation:
            raise SagalabError("[simulation] needs --simulate; take it out to use real processes")
        settings = _settings_for(scenario, settings)
        app = app or load_app(settings)
        series = _series(scenario, app, persistent)
        wanted = app.default_sagas if persistent or settings.app else []
        types = app.with_children(
            [*(s.saga.definition.type for s in series), *wanted] or ["purchase"]
        )
        sends, repeats = _sends(scenario, [app.sagas[saga_type] for saga_type in types], series)
        if repeats and persistent:
            raise SagalabError("send: `every` lasts as long as a run, so `up` does not take it")
        if scenario.on_error == "park":
            settings.park = types
        participants = _participants(
            scenario, app, types, persistent or bool(settings.app), not settings.nats_url
        )
        option_names = OptionNames(app, participants, scenario.processes.external)
        settings.options = _options(scenario, option_names) | given_options
        if scenario.next_app:
            next_app = load_app(settings.model_copy(update={"app": scenario.next_app}))
            next_app.with_children(types)  # It must have every type that runs.
        _check_timing(scenario.timing, app, types)
        if scenario.directory or not persistent:  # A plain `up` has the deadlines of production.
            _add_default_deadlines(settings.deadlines, [app.sagas[one] for one in types])
        # A policy need not have every deadline that the shipped scenarios time.
        declared = {name for one in types for name in app.sagas[one].definition.durations}
        for name in Timing.model_fields.keys() - declared - given_deadlines:
            settings.deadlines.pop(name, None)
        check_settings([app.sagas[saga_type] for saga_type in types], settings)
        coordinators = [f"coordinator-{n + 1}" for n in range(scenario.processes.coordinators)]
        brokers = broker_names(scenario.processes.brokers)
        vocabulary = Vocabulary(app, types, [*participants, *coordinators, *brokers])
        rules = _rules(scenario, vocabulary, None if persistent else series, settings, simulated)
        _spell_counts(scenario.expect, count_names(app.operations(types)))
    except SagalabError as error:
        raise SagalabError(f"{scenario.label}{error}") from None
    parts = (app, types, participants, coordinators, series, rules, persistent)
    doubts = option_names.doubts(settings.options)
    return LabSpec(scenario, settings, *parts, sends, repeats, doubts, simulated, given=given)


def _settings_for(scenario: Scenario, given: Settings) -> Settings:
    """Settings that the user gave explicitly override the scenario's."""
    timing = scenario.timing
    if given.nats_url and scenario.processes.brokers > 1:
        raise SagalabError("brokers = 3 starts a cluster of its own; for yours, give --replicas 3")
    lease = given.lease if "lease" in given.model_fields_set else timing.lease
    from_scenario: dict[str, object] = {
        "app": scenario.app,
        "policy": scenario.policy,
        "replicas": scenario.processes.brokers,
        "lease": lease,
        "dispatch_timeout": timing.dispatch_timeout,
        "retention": timing.retention,
        "poll_interval": min(1.0, lease / 3),
    }
    if scenario.directory and not given.app:
        from_scenario["app_dir"] = scenario.directory
    changes = {k: value for k, value in from_scenario.items() if k not in given.model_fields_set}
    changes["deadlines"] = timing.deadlines() | given.deadlines
    settings = given.model_copy(update=changes)
    if settings.lease < 2 * settings.poll_interval:
        raise SagalabError(f"lease ({format_duration(lease)}) must be at least twice poll_interval")
    return settings.model_copy(update={"app_dir": settings.app_dir.resolve()})


def _add_default_deadlines(deadlines: dict[str, float], sagas: list[type[Saga]]) -> None:
    """A scenario must show what its faults do within seconds, and end soon after they have."""
    first_s = deadlines.get(INQUIRE_AFTER, BACKOFF_S_MAX)
    deadlines.setdefault(BACKOFF_MAX, min(BACKOFF_TIMES_MAX * first_s, BACKOFF_S_MAX))
    for definition in (saga.definition for saga in sagas):
        declared = definition.deadlines.get(TIMEOUT)
        if declared and declared.after_s is None and TIMEOUT not in deadlines:
            deadlines.setdefault(f"{definition.type}.{TIMEOUT}", TIMEOUT_S)


def _options(scenario: Scenario, names: OptionNames) -> Json:
    stock = scenario.effective_purchases().stock
    return names.spelled(scenario.options) | ({} if stock is None else {"stock": stock})


def _series(scenario: Scenario, app: App, persistent: bool) -> list[Series]:
    purchases, series = scenario.effective_purchases(), []
    by_default = not persistent and "purchase" in app.default_sagas
    if purchases.count and (scenario.purchases or by_default):
        data = {"amount_cents": purchases.amount, "quantity": purchases.quantity}
        start = Start(type="purchase", data=data, count=purchases.count, rate=purchases.rate)
        series.append(Series(app.sagas["purchase"], start, id_prefix("purchase"), 1))
    for index, start in enumerate(scenario.start, 1):
        try:
            prefix = id_prefix(start.type)
            first = 1 + sum(earlier.start.count for earlier in series if earlier.prefix == prefix)
            saga = app.saga(start.type)
            event, saga_id = starting_event(saga, start.data, "numbered")
            own_id = None if saga_id == "numbered" else saga_id
            if own_id and start.count > 1:
                raise SagalabError(f"all {start.count} would have the id {own_id}: leave it out")
            _check_size(event)
            series.append(Series(saga, start, prefix, first, own_id))
        except SagalabError as error:
            raise SagalabError(f"start[{index}]: {error}") from None
    if (total := sum(one.start.count for one in series)) > SAGAS_MAX:
        raise SagalabError(f"it starts {total:,} sagas; the limit is {SAGAS_MAX:,}")
    if scenario.cancel and not series:
        raise SagalabError("cancel: it starts no saga to cancel")
    if not (series or persistent or scenario.purchases):
        raise SagalabError("it starts no saga: add a [[start]] with `type` and `data`")
    return series


def _sends(
    scenario: Scenario, sagas: list[type[Saga]], series: list[Series]
) -> tuple[list[Send], list[Repeat]]:
    sends, repeats = [], []
    for index, sending in enumerate(scenario.send, 1):
        try:
            if sending.every:
                repeats.append(_repeat(sending, sending.every, sagas))
                continue
            saga = _saga_to_send_to(sending, sagas, series)
            for recipient in _recipients(sending, saga, series):
                message = message_for(saga, recipient, sending.message, sending.data)
                _check_size(message)
                # The report finds a question's answer by its id.
                own_id = f"send[{index}]" if isinstance(message, Question) else None
                message_id = sending.message_id or own_id
                sends.append(Send(index, saga, recipient, message, message_id, sending.at))
        except SagalabError as error:
            raise SagalabError(f"send[{index}]: {error}") from None
    return sends, repeats


def _repeat(sending: ScheduledMessage, every_s: float, sagas: list[type[Saga]]) -> Repeat:
    if sending.type is None or sending.saga is None:
        raise SagalabError('`every` needs `type`, and `saga`: an id, or a pattern such as "*"')
    if sending.message_id is not None:
        raise SagalabError("`every` sends a new message each time, so it takes no `message_id`")
    saga = _saga_to_send_to(sending, sagas, [])
    message_for(saga, f"{id_prefix(sending.type)}-1", sending.message, sending.data)
    return Repeat(saga, sending.saga, sending.message, sending.data, sending.at, every_s)


def _saga_to_send_to(
    sending: ScheduledMessage, sagas: list[type[Saga]], series: list[Series]
) -> type[Saga]:
    by_type = {saga.definition.type: saga for saga in sagas}
    if sending.type is not None:
        if sending.type not in by_type:
            hint = suggest(sending.type, by_type)
            raise SagalabError(f"there is no saga type {sending.type!r}; {hint}")
        return by_type[sending.type]
    starting = {one.saga for one in series if sending.saga and one.matching(sending.saga)}
    fitting = starting or {saga for saga in sagas if sending.message in sendable(saga)}
    if not fitting:
        hint = suggest(sending.message, {name for saga in sagas for name in sendable(saga)})
        raise SagalabError(f"no saga takes a message {sending.message!r}; {hint}")
    if len(fitting) > 1:
        types = " or ".join(sorted(saga.definition.type for saga in fitting))
        raise SagalabError(f"it could be for {types}: choose with `type`")
    return fitting.pop()


def _recipients(
    sending: ScheduledMessage, saga: type[Saga], series: list[Series]
) -> Sequence[str | Key]:
    if sending.saga is None:
        return [Key(**sending.key or {})]
    if set("*?[").isdisjoint(sending.saga):
        try:
            return [check_id(sending.saga)]
        except ValueError as error:
            raise SagalabError(str(error)) from None
    ids = [saga_id for one in series if one.saga is saga for saga_id in one.matching(sending.saga)]
    if not ids:
        raise SagalabError(
            f"`saga` = {sending.saga!r} matches no {saga.definition.type} that the scenario starts"
        )
    return ids


def _check_size(message: Message) -> None:
    if (size := len(message.model_dump_json().encode())) > MESSAGE_BYTES_MAX:
        raise SagalabError(f"data is {size:,} bytes; the limit for a message is 256 KiB")


def _participants(
    scenario: Scenario, app: App, types: list[str], all_own: bool, own_broker: bool
) -> list[str]:
    external = scenario.processes.external
    needed = [operation.participant for operation in app.operations(types)]
    for name in external.keys() - set(needed):
        raise SagalabError(f"external: no saga uses {name!r}; {suggest(name, needed)}")
    names = [name for name in needed if name in app.participants or name in external]
    # On the user's own broker, a participant that the lab does not start may be running elsewhere.
    if own_broker and (missing := [name for name in needed if name not in names]):
        raise SagalabError(
            f"nobody serves {missing[0]}: add it to the app, or to [processes] external"
        )
    return list(dict.fromkeys([*names, *(app.default_participants if all_own else [])]))


def _check_timing(timing: Timing, app: App, types: list[str]) -> None:
    if timing.heal_at and timing.heal_at >= timing.run_for:
        raise SagalabError(
            f"timing: heal_at must be before run_for ({format_duration(timing.run_for)})"
        )
    sagas = [app.sagas[saga_type] for saga_type in types]
    if any(saga.definition.is_workflow for saga in sagas):
        return  # Any name may be the key of a call. The result lists those that were never armed.
    known = {*Timing.model_fields, *deadline_names(sagas)}
    for key in (timing.model_extra or {}).keys() - known:
        raise SagalabError(f"timing: unknown key {key!r}; {suggest(key, known)}")


def _spell_counts(expect: Expect, names: set[str]) -> None:
    """Respell each expected count as the result spells it, since keys may be typed in any case."""
    counts, by_lower_case = expect.model_extra or {}, {name.lower(): name for name in names}
    for key in [key for key in counts if key not in names]:
        if key.lower() not in by_lower_case:
            raise SagalabError(f"expect: unknown key {key!r}; {suggest(key, names)}")
        if by_lower_case[key.lower()] in counts:
            raise SagalabError(f"expect: {key!r} is given twice, in different case")
        counts[by_lower_case[key.lower()]] = counts.pop(key)


def _check_in_time(at_s: float, timing: Timing) -> None:
    for key, end_s in (("heal_at", timing.heal_at), ("run_for", timing.run_for)):
        if end_s is not None and at_s >= end_s:
            end = f"{key} ({format_duration(end_s)})"
            raise SagalabError(f"`at` is not before {end}, so it could never fire")


def _rules(
    scenario: Scenario,
    vocabulary: Vocabulary,
    series: list[Series] | None,
    settings: Settings,
    is_simulated: bool,
) -> list[Rule]:
    def check_started(key: str, pattern: str | None) -> None:
        # An app's events can start sagas that the scenario does not list.
        if not (pattern and series) or settings.app:
            return
        if not any(fnmatchcase(saga_id, pattern) for one in series for saga_id in one.ids()):
            example = series[0].own_id or f"{series[0].prefix}-1"
            raise SagalabError(f"`{key}` = {pattern!r} matches no saga; ids look like {example!r}")

    for index, cancellation in enumerate(scenario.cancel, 1):
        try:
            check_started("saga", cancellation.saga)
            parent_type, is_derived, _ = cancellation.saga.partition(":")
            if is_derived and parent_type in vocabulary.parent_types:
                raise SagalabError('for a child, use [[send]] with `type` and message = "cancel"')
        except SagalabError as error:
            raise SagalabError(f"cancel[{index}]: {error}") from None
    for index, sending in enumerate(scenario.send, 1):
        try:
            check_started("saga", sending.saga)
            if series is not None and sending.at >= scenario.timing.run_for:
                end = format_duration(scenario.timing.run_for)
                raise SagalabError(f"`at` is not before run_for ({end}), so it would never be sent")
        except SagalabError as error:
            raise SagalabError(f"send[{index}]: {error}") from None
    rules = []
    for index, rule in enumerate(scenario.fault, 1):
        try:
            check_started("saga", rule.saga)
            check_started("until_saga", rule.until_saga)
            if series is not None:
                _check_in_time(rule.at, scenario.timing)
            check_lab_allows(
                rule,
                own_broker=not settings.nats_url,
                has_followers=scenario.processes.has_followers,
                is_simulated=is_simulated,
                brokers=scenario.processes.brokers,
            )
            if rule.point and rule.process in scenario.processes.external:
                raise SagalabError(f"{rule.process} has no crash points; give `at` a time")
            rules.append(vocabulary.check(rule))
        except SagalabError as error:
            raise SagalabError(f"fault[{index}]: {error}") from None
    return rules
