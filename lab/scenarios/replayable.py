"""What commands that play many runs, and save scenarios for later, need from the settings."""

from ...shared import SagalabError, Settings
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
    for flag, value in (
        ("--nats-url", settings.nats_url),
        ("--database-url", settings.database_url),
    ):
        if value:
            raise SagalabError(
                f"{what} plays many runs that must each start empty: leave out {flag}"
            )
