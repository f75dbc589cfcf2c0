"""A scenario, checked against its sagas and turned into the lab that plays it.

Whatever can be wrong with a scenario is found here, before anything is created or started.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from ..coordinator import Saga
from ..coordinator.node import check_settings
from ..shared import Message, Settings
from ..shared.errors import SagalabError, suggest
from ..shared.faults.rules import Rule
from ..shared.values import format_duration
from .actions import id_prefix
from .app import App, load_app, starting_event
from .result import count_names
from .scenario import Scenario, Start, Timing
from .vocabulary import Vocabulary


class Series(NamedTuple):
    """Sagas that are started alike, with numbered ids."""

    saga: type[Saga]
    start: Start
    prefix: str
    first: int

    def events(self) -> Iterator[tuple[Message, str]]:
        for number in range(self.first, self.first + self.start.count):
            yield starting_event(self.saga, self.start.data, f"{self.prefix}-{number}")


@dataclass(frozen=True)
class Blueprint:
    scenario: Scenario
    settings: Settings
    app: App
    saga_types: list[str]
    participants: list[str]
    coordinators: list[str]
    series: list[Series]
    rules: list[Rule]
    # A standing lab runs until `down`, and can be given any fault later.
    standing: bool = False
    sync_each_write: bool = False


def draw_up(
    scenario: Scenario, settings: Settings, *, standing: bool = False, sync_each_write: bool = False
) -> Blueprint:
    try:
        settings = _settings_for(scenario, settings)
        app = load_app(settings)
        series = _series(scenario, app, standing)
        wanted = app.default_sagas if standing or settings.app else []
        types = list(dict.fromkeys([*(s.saga.definition.type for s in series), *wanted])) or [
            "purchase"
        ]
        participants = _participants(scenario, app, types, standing or bool(settings.app))
        _check_timing(scenario.timing, app, types)
        check_settings([app.sagas[saga_type] for saga_type in types], settings)
        coordinators = [f"coordinator-{n + 1}" for n in range(scenario.processes.coordinators)]
        vocabulary = Vocabulary(app, types, [*participants, *coordinators])
        rules = _rules(scenario, vocabulary, None if standing else series, settings)
        names = count_names(app.operations(types))
        for key in (scenario.expect.model_extra or {}).keys() - names:
            raise SagalabError(f"expect: unknown key {key!r}; {suggest(key, names)}")
    except SagalabError as error:
        raise SagalabError(f"{scenario.label}{error}") from None
    parts = (app, types, participants, coordinators, series, rules, standing, sync_each_write)
    return Blueprint(scenario, settings, *parts)


def _settings_for(scenario: Scenario, given: Settings) -> Settings:
    """What the user has set outright wins over the scenario."""
    timing, stock = scenario.timing, scenario.effective_purchases().stock
    if given.nats_url and scenario.processes.brokers > 1:
        raise SagalabError("brokers = 3 starts a cluster of its own; for yours, give --replicas 3")
    lease = given.lease if "lease" in given.model_fields_set else timing.lease
    from_scenario: dict[str, object] = {
        "app": scenario.app,
        "policy": scenario.policy,
        "replicas": scenario.processes.brokers,
        "lease": lease,
        "dispatch_timeout": timing.dispatch_timeout,
        "poll_interval": min(1.0, lease / 3),
    }
    if scenario.directory and not given.app:
        from_scenario["app_dir"] = scenario.directory
    changes = {k: value for k, value in from_scenario.items() if k not in given.model_fields_set}
    changes["deadlines"] = timing.deadlines() | given.deadlines
    changes["options"] = (
        scenario.options | ({} if stock is None else {"stock": stock}) | given.options
    )
    settings = given.model_copy(update=changes)
    if settings.lease < 2 * settings.poll_interval:
        raise SagalabError(f"lease ({format_duration(lease)}) must be at least twice poll_interval")
    return settings.model_copy(update={"app_dir": settings.app_dir.resolve()})


def _series(scenario: Scenario, app: App, standing: bool) -> list[Series]:
    purchases, series = scenario.effective_purchases(), []
    by_default = not standing and "purchase" in app.default_sagas
    if purchases.count and (scenario.purchases or by_default):
        data = {"amount_cents": purchases.amount, "quantity": purchases.quantity}
        start = Start(type="purchase", data=data, count=purchases.count, rate=purchases.rate)
        series.append(Series(app.sagas["purchase"], start, id_prefix("purchase"), 1))
    for index, start in enumerate(scenario.start, 1):
        try:
            prefix = id_prefix(start.type)
            first = 1 + sum(earlier.start.count for earlier in series if earlier.prefix == prefix)
            series.append(Series(app.saga(start.type), start, prefix, first))
            _, saga_id = starting_event(series[-1].saga, start.data, "numbered")
            if saga_id != "numbered" and start.count > 1:
                raise SagalabError(f"all {start.count} would have the id {saga_id}: leave it out")
        except SagalabError as error:
            raise SagalabError(f"start[{index}]: {error}") from None
    if not (series or standing or scenario.purchases):
        raise SagalabError("it starts no saga: add a [[start]] with `type` and `data`")
    return series


def _participants(scenario: Scenario, app: App, types: list[str], all_own: bool) -> list[str]:
    external = scenario.processes.external
    needed = [operation.participant for operation in app.operations(types)]
    for name in external.keys() - set(needed):
        raise SagalabError(f"external: no saga uses {name!r}; {suggest(name, needed)}")
    # One that is in neither place is taken to run elsewhere, on the user's broker.
    names = [name for name in needed if name in app.participants or name in external]
    return list(dict.fromkeys([*names, *(app.default_participants if all_own else [])]))


def _check_timing(timing: Timing, app: App, types: list[str]) -> None:
    known = {*Timing.model_fields}
    for saga_type in types:
        for name in app.sagas[saga_type].definition.deadlines:
            known |= {name, f"{saga_type}.{name}"}
    for key in (timing.model_extra or {}).keys() - known:
        raise SagalabError(f"timing: unknown key {key!r}; {suggest(key, known)}")


def _rules(
    scenario: Scenario, vocabulary: Vocabulary, series: list[Series] | None, settings: Settings
) -> list[Rule]:
    def check_started(pattern: str | None) -> None:
        ids = (saga_id for one in series or () for _, saga_id in one.events())
        # An app's events can start sagas that the scenario does not list.
        if (
            pattern
            and series
            and not settings.app
            and not any(fnmatchcase(i, pattern) for i in ids)
        ):
            example = next(series[0].events())[1]
            raise SagalabError(f"`saga` = {pattern!r} matches no saga; ids look like {example!r}")

    for cancellation in scenario.cancel:
        check_started(cancellation.saga)
    rules = []
    for index, rule in enumerate(scenario.fault, 1):
        try:
            check_started(rule.saga)
            if settings.nats_url and (rule.process == "broker" or rule.do == "partition"):
                raise SagalabError(f"{rule.do} {rule.process} needs the lab's own broker")
            rules.append(vocabulary.check(rule))
        except SagalabError as error:
            raise SagalabError(f"fault[{index}]: {error}") from None
    return rules
