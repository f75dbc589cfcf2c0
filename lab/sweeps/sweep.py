"""Plays one scenario for each value of a key, or for each pair of values of two keys."""

import math
from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

from ...coordinator.core.backoff import BACKOFF_MAX
from ...coordinator.core.deadline_names import deadline_names
from ...shared import SagalabError, Settings
from ...shared.errors import suggest
from ...shared.values import Json
from ..directory import LabDirectory
from ..reading.view import open_view
from ..scenarios.play import OnProgress
from ..scenarios.replayable import check_runs_start_empty
from ..scenarios.result import armed_deadlines
from ..scenarios.scenario import Scenario
from ..scenarios.spec import LabSpec, build_spec
from ..simulation.playing import play_spec
from .measures import measure
from .variations import Value, Variation, locate, varied

KEYS_MAX = 2
RUNS_MAX = 100


class PlannedRun(NamedTuple):
    """One run of a sweep, before it is played."""

    values: dict[str, Value]
    spec: LabSpec

    @property
    def label(self) -> str:
        return _label(self.values)


class Sweep:
    """Making one checks every trial, so that a bad key or value costs no run."""

    def __init__(
        self,
        scenario: Scenario,
        settings: Settings,
        varying: Sequence[Variation],
        *,
        simulated: bool = False,
    ) -> None:
        if not 1 <= len(varying) <= KEYS_MAX:
            raise SagalabError("give --vary once or twice, as in --vary timing.timeout=500ms,2s")
        if (count := math.prod(len(one.values) for one in varying)) > RUNS_MAX:
            raise SagalabError(f"that is {count:,} runs; the limit for a sweep is {RUNS_MAX}")
        check_runs_start_empty(settings, "a sweep")
        self.scenario = scenario
        self.varying = varying
        self.is_simulated = simulated
        self._places = _places(scenario, varying)
        combinations = product(*(one.values for one in varying))
        self.trials = [self._trial(values, settings) for values in combinations]
        # The result of each trial that has been played, and the names of the deadlines it armed.
        self.runs: list[Json] = []
        self._armed: list[set[str]] = []
        for variation in varying:
            self._check_has_effect(variation)

    async def play_next(self, directory: LabDirectory, on_progress: OnProgress) -> Json:
        """Runs are played one at a time, since they would disturb each other's timing."""
        trial = self.trials[len(self.runs)]
        try:
            result = await play_spec(trial.spec, directory, on_progress)
            async with open_view(Settings(dir=directory.path)) as view:
                measures = await measure(view, result)
                self._armed.append(await armed_deadlines(view))
        except SagalabError as error:
            raise SagalabError(f"with {trial.label}: {error}") from None
        values = {key: value.parsed for key, value in trial.values.items()}
        self.runs.append({"values": values, "measures": measures, **result})
        self._stop_at_misspelt_key()
        return self.runs[-1]

    def unarmed_keys(self) -> list[str]:
        """The keys that vary a deadline which no saga has armed in any run so far."""
        armed = set[str]().union(*self._armed)
        return [key for key, name in self._varied_deadlines().items() if name not in armed]

    def describe(self, some: Sequence[PlannedRun]) -> str:
        """Words for these trials, as short as they can be."""
        if len(some) == len(self.trials):
            return "every run"
        for key in self._places:
            typed = dict.fromkeys(trial.values[key].typed for trial in some)
            if sum(trial.values[key].typed in typed for trial in self.trials) == len(some):
                return f"{key}={','.join(typed)}"
        return "; ".join(trial.label for trial in some)

    def _trial(self, values: Sequence[Value], settings: Settings) -> PlannedRun:
        named = {one.key: value for one, value in zip(self.varying, values, strict=True)}
        try:
            changes = [(self._places[key], value.parsed) for key, value in named.items()]
            scenario = varied(self.scenario, changes)
            return PlannedRun(named, build_spec(scenario, settings, simulated=self.is_simulated))
        except SagalabError as error:
            cause = str(error).removeprefix(self.scenario.label or f"{self.scenario.name}: ")
            raise SagalabError(f"{self.scenario.name} with {_label(named)}: {cause}") from None

    def _check_has_effect(self, variation: Variation) -> None:
        """Refuse a key that something else overrides, or the runs would differ only by chance."""
        played = [(trial, _what_is_played(trial.spec)) for trial in self.trials]
        for (first, one_run), (other, another_run) in product(played, repeat=2):
            changed = [key for key in first.values if first.values[key] != other.values[key]]
            if changed == [variation.key] and one_run != another_run:
                return
        if any(value != variation.values[0] for value in variation.values):
            raise SagalabError(
                f"--vary {variation.key}: every value gives the same run. Either they are equal, "
                "or a flag, a setting or another key overrides this key, or nothing uses it"
            )

    def _varied_deadlines(self) -> dict[str, str]:
        """By key: the name of the deadline that it varies."""
        names = {key: str(at[-1]) for key, at in self._places.items() if at[:-1] == ["timing"]}
        deadlines = self.trials[0].spec.settings.deadlines
        armable = {name for name in deadlines if name.rpartition(".")[2] != BACKOFF_MAX}
        return {key: name for key, name in names.items() if name in armable}

    def _stop_at_misspelt_key(self) -> None:
        """Only running a workflow shows the keys of its calls, so this cannot be checked earlier.

        A deadline's own duration has no bearing on whether it is armed. So the answer is known
        once the key's first value has been played with each value of the other key.
        """
        spec = self.trials[0].spec
        declared = deadline_names([spec.app.sagas[saga_type] for saga_type in spec.saga_types])
        for key in self.unarmed_keys():
            name, first = self._varied_deadlines()[key], self.trials[0].values[key]
            to_come = (trial.values[key] for trial in self.trials[len(self.runs) :])
            if name not in declared and not any(value is first for value in to_come):
                raise SagalabError(
                    f"--vary {key}: no saga armed a deadline {name!r}, so its value changes "
                    f"nothing; {suggest(name, set[str]().union(*self._armed))}"
                )


def _label(values: dict[str, Value]) -> str:
    return ", ".join(f"{key}={value.typed}" for key, value in values.items())


def _places(scenario: Scenario, varying: Iterable[Variation]) -> dict[str, list[str | int]]:
    places: dict[str, list[str | int]] = {}
    for variation in varying:
        try:
            place = locate(scenario.as_table(), variation)
            if place[0] in ("description", "expect"):
                raise SagalabError("it has no bearing on what happens in a run")
            for key, other in places.items():
                if all(
                    str(a).lower() == str(b).lower() for a, b in zip(place, other, strict=False)
                ):
                    raise SagalabError(f"{key} varies that already; list all values in one --vary")
        except SagalabError as error:
            raise SagalabError(f"--vary {variation.key}: {error}") from None
        places[variation.key] = place
    return places


def _what_is_played(spec: LabSpec) -> tuple[object, ...]:
    scenario, deadlines = spec.scenario, spec.settings.deadlines
    # A deadline's plain name counts only for the saga types that have no entry of their own.
    in_use = {
        name: wait_s
        for name, wait_s in deadlines.items()
        if any(f"{saga_type}.{name}" not in deadlines for saga_type in spec.saga_types)
    }
    return (
        spec.settings.model_dump() | {"deadlines": in_use, "policy": None},
        [spec.app.sagas[saga_type] for saga_type in spec.saga_types],
        (spec.series, spec.sends, spec.repeats, [rule.model_dump() for rule in spec.rules]),
        (scenario.seed, scenario.cancel, scenario.processes),
        (scenario.timing.run_for, scenario.timing.heal_at),
    )
