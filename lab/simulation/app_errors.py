"""Notices the errors of a story's app.

Production retries a failing handler for ever. In a test that would look like a hang, or like a
saga that is pending for no reason.
"""

import logging
from collections import Counter

from ...coordinator.storage import queries
from ...shared.errors import describe
from ...shared.faults.injector import InjectedFault
from ...shared.host import wall_time
from ..reading.view import LabView
from .errors import SimulationError
from .world import World

# A call to a provider may fail now and then. This many attempts take over two minutes.
_FAILED_ATTEMPTS_MAX = 10
# A saga that gets no answer asks every ten minutes, so a year of that would take long to play.
_RETRYING_DAYS_MAX = 3
_RETRY_S_MAX = 2 * 3600
_REMEDY = "Mend it, or give `expects_errors=True` if the story is about that."


class AppErrors(logging.Handler):
    """A participant's errors are taken from the log, and a saga's from its store."""

    def __init__(self, world: World, view: LabView, *, are_expected: bool) -> None:
        super().__init__(logging.WARNING)
        self.last_warning: str | None = None
        self._world = world
        self._view = view
        self._are_expected = are_expected
        self._escalated_since: dict[str, dict[str, float]] = {}
        self._first: tuple[str, BaseException | None] | None = None
        self._failed_attempts: Counter[str] = Counter()

    def emit(self, record: logging.LogRecord) -> None:
        process, text = self._world.running, record.getMessage()
        if process.returncode is not None or not record.name.startswith(("sagalab", "root")):
            return
        self.last_warning = f"{process.name}: {text}"
        error = record.exc_info[1] if record.exc_info else None
        operation, is_unknown, cause = text.partition(": outcome unknown: ")
        if error and not isinstance(error, InjectedFault):
            self._first = self._first or (f"{process.name} has raised {describe(error)}.", error)
        elif is_unknown:
            self._failed_attempts[operation] += 1
            if (count := self._failed_attempts[operation]) == _FAILED_ATTEMPTS_MAX:
                problem = f"{process.name} has failed {count} times at {operation}: {cause}."
                self._first = self._first or (problem, None)

    async def check(self) -> None:
        if self._are_expected:
            return
        if self._first:
            raise SimulationError(f"{self._first[0]} {_REMEDY}") from self._first[1]
        for saga_type in self._view.saga_types:
            await self._check_handlers(saga_type)
            await self._check_retries(saga_type)

    async def _check_handlers(self, saga_type: str) -> None:
        progress, failures = await self._view.ask_saga(saga_type, queries.progress()), []
        if (stall := progress["stall"]) and stall["kind"] == "handler":
            failures.append((f"{saga_type} is stalled", stall["error"], stall["traceback"]))
        if progress["parked"]:
            page = await self._view.ask_saga(saga_type, queries.sagas(parked=True))
            failures += [
                (f"{saga_type} {saga['id']} is parked", on["error"], on["traceback"])
                for saga in page["sagas"]
                if (on := saga["parked"])
            ]
        for what, cause, traceback in failures:
            if InjectedFault.__name__ not in cause:
                raise SimulationError(f"{what} on {cause}. {_REMEDY}\n{traceback or ''}")

    async def _check_retries(self, saga_type: str) -> None:
        page, now = await self._view.ask_saga(saga_type, queries.sagas(escalated=True)), wall_time()
        before = self._escalated_since.get(saga_type, {})
        retrying = [saga for saga in page["sagas"] if now - saga["updated"] < _RETRY_S_MAX]
        since = {saga["id"]: before.get(saga["id"], now) for saga in retrying}
        self._escalated_since[saga_type] = since
        for saga in retrying:
            if now - since[saga["id"]] > _RETRYING_DAYS_MAX * 86400:
                raise SimulationError(
                    f"{saga_type} {saga['id']} has been escalated for {_RETRYING_DAYS_MAX} days, "
                    f"and still waits for {', '.join(saga['waiting_for'])}. {_REMEDY}"
                )
