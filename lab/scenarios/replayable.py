"""What is needed to play a scenario again: many times, later, or simulated."""

from ...shared import SagalabError, Settings
from ...shared.tracing.tracer import export_is_wanted
from ...shared.values import format_duration
from .scenario import Scenario, Timing


def keep_settings(scenario: Scenario, settings: Settings) -> None:
    """Copy into the scenario those settings that it has keys for, so that a saved one has them."""
    for name in {"app", "policy"} & settings.model_fields_set:
        setattr(scenario, name, getattr(settings, name))
    if settings.options:
        scenario.options = scenario.options | settings.options
    if scenario.purchases and "stock" in settings.options:
        scenario.purchases.stock = None  # It would override the option.
    if settings.deadlines:
        given = {name: format_duration(seconds) for name, seconds in settings.deadlines.items()}
        timing = scenario.timing.model_dump(mode="json", exclude_unset=True, exclude_none=True)
        scenario.timing = Timing.model_validate(timing | given)


def check_runs_start_empty(settings: Settings, what: str) -> None:
    """Saga ids repeat from run to run, so a run must not find the records of an earlier one."""
    if settings.nats_url:
        raise SagalabError(
            f"{what} plays many runs that must each start empty: leave out --nats-url"
        )


def check_can_be_simulated(scenario: Scenario, settings: Settings) -> None:
    real = "or leave out --simulate"
    if settings.nats_url:
        raise SagalabError(f"a simulation has a broker of its own: leave out --nats-url, {real}")
    for name in scenario.processes.external:
        raise SagalabError(
            f"{name} is an `external` program, which cannot be simulated: give the app a "
            f"participant in its place, {real}"
        )
    if settings.trace and export_is_wanted("traces"):
        raise SagalabError(
            f"a simulation cannot export spans: set OTEL_TRACES_EXPORTER=none, {real}"
        )
