"""Plays the cases of a shrinking search."""

import asyncio
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ...shared import SagalabError, Settings
from ..directory import LabDirectory
from ..scenarios.scenario import Scenario
from ..scenarios.spec import LabSpec, build_spec
from ..simulation.playing import play_spec
from .cuts import Case
from .failure import read_failures
from .search import Invalid, Run, Struck


class Trials:
    def __init__(
        self,
        path: Path,
        settings: Settings,
        on_run: Callable[[int, Case], object],
        *,
        simulated: bool,
    ) -> None:
        """`path` is the given scenario's, beside which its app is looked for."""
        self._path = path
        self._settings = settings
        self._on_run = on_run
        self._is_simulated = simulated
        # Of the simulated runs, each of which has had a process of its own.
        self.cpu_s = 0.0
        self._directories: list[Path] = []

    def scenario(self, case: Case) -> Scenario:
        return Scenario.parse(case.table(), self._path)

    async def play(self, case: Case, limit_s: float) -> Run | None:
        try:
            spec = build_spec(self.scenario(case), self._settings, simulated=self._is_simulated)
        except SagalabError as error:
            raise Invalid from error
        directory = self._new_directory()
        self._on_run(len(self._directories), case)
        try:
            async with asyncio.timeout(limit_s) as limit:
                result = await play_spec(spec, directory)
        except TimeoutError:
            if limit.expired():
                return None
            raise
        self.cpu_s += result.get("cpu_seconds", 0)
        failures = await read_failures(result)
        if not failures:
            shutil.rmtree(directory.path)
        fired = frozenset(fault["number"] - 1 for fault in result["faults"] if fault["fired"])
        sagas = {saga for ids in failures.values() for saga in ids}
        return Run(failures, fired, dict(_struck(spec, case, directory, sagas)), result["dir"])

    @property
    def latest_directory(self) -> str:
        """If a process could not start, its log is here."""
        return str(self._directories[-1])

    def delete_all_but(self, kept: str) -> None:
        for path in self._directories:
            if path != Path(kept) and path.exists():
                shutil.rmtree(path)

    def _new_directory(self) -> LabDirectory:
        directory = LabDirectory.for_run(f"{self._path.stem}-shrink")
        if "dir" in self._settings.model_fields_set:
            directory = LabDirectory(self._settings.dir / directory.path.name)
        self._directories.append(directory.path)
        return directory


def _struck(
    spec: LabSpec, case: Case, directory: LabDirectory, sagas: Iterable[str]
) -> Iterator[tuple[str, Struck]]:
    # The spec has no series for a [purchases] with a count of 0, and the case has none by default.
    first = len(case.series) - len(spec.series)
    numbered = enumerate(spec.series, first)
    series_of = {id: index for index, series in numbered if index >= 0 for id in series.ids()}

    def started_by_scenario(saga: str) -> str | None:
        """A child's id holds those of its ancestors."""
        return next((id for id in (saga, *saga.split(":")) if id in series_of), None)

    rules = defaultdict[str | None, set[int]](set)
    for firing in directory.board().new_firings():
        rules[started_by_scenario(firing.saga)].add(firing.number - 1)
    for saga in sagas:
        if root := started_by_scenario(saga):
            yield saga, Struck(series_of[root], frozenset(rules[root]))
