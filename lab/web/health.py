"""What every page says about the lab, and which processes a page must not wait for."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from ...coordinator.storage import queries
from ...coordinator.storage.queries.answers import StoreProgress
from ...shared.errors import SagalabError
from ...shared.questions import PROCESS_STATUS
from ..reading.view import LabView, Unready
from ..status.status import LabStatus, labelled_partitions
from ..wording import counted

# How long a process has to answer, and how long if it did not answer the last time either.
_ANSWER_S, _ANSWER_AGAIN_S = 3.0, 0.5


class Replay(NamedTuple):
    checkpoint: int
    until: int


class RollCall:
    """Asks each process a cheap question, so that a page asks no costly one of a silent process."""

    def __init__(self) -> None:
        self._last = Unready()

    async def take(self, view: LabView) -> tuple[LabView, dict[str, Replay]]:
        """A view that waits for none of those that cannot answer, and the logs that replay."""
        view, unready, last = view.impatient(), Unready(), self._last
        progress: dict[str, StoreProgress] = {}

        async def call_type(name: str) -> None:
            wait_s = _ANSWER_AGAIN_S if name in last.silent_types else _ANSWER_S
            async with _noting_silence(
                name, unready.silent_types, None if view.has_files_of(name) else wait_s
            ):
                progress[name] = await view.ask_saga(name, queries.progress())
                if progress[name]["repartitioning"]:
                    unready.repartitioning.add(name)

        async def call_participant(name: str) -> None:
            wait_s = _ANSWER_AGAIN_S if name in last.silent_participants else _ANSWER_S
            async with _noting_silence(name, unready.silent_participants, wait_s):
                if not view.stored_here(name):
                    await view.ask_participant(name, PROCESS_STATUS)

        await asyncio.gather(
            *map(call_type, view.saga_types), *map(call_participant, view.participants)
        )
        self._last = unready
        return view.impatient(unready), _replays(progress)


@asynccontextmanager
async def _noting_silence(name: str, silent: set[str], wait_s: float | None) -> AsyncIterator[None]:
    try:
        # Any other failure comes at once, so the page can ask for itself and be told why.
        with suppress(SagalabError):
            async with asyncio.timeout(wait_s):
                yield
    except TimeoutError:
        silent.add(name)


async def replays_now(view: LabView) -> dict[str, Replay]:
    progress = {}
    for name in view.saga_types:
        with suppress(SagalabError):
            progress[name] = await view.ask_saga(name, queries.progress())
    return _replays(progress)


def _replays(progress: dict[str, StoreProgress]) -> dict[str, Replay]:
    return {
        label: Replay(log["checkpoint"], log["replay_until"])
        for name, its in progress.items()
        for label, log in labelled_partitions(name, its)
        if log["replaying"]
    }


def state_of(view: LabView, status: LabStatus) -> str:
    """The word in the header."""
    if view.is_connected and view.is_up:
        return "held up" if status["problems"] else "live"
    is_deployment = view.settings.nats_url and not view.manifest
    return "no broker" if view.is_up or is_deployment else "not running"


def problems_of(view: LabView, status: LabStatus) -> list[str]:
    """Those of `status --check`, and the work that is waiting because of them."""
    if state_of(view, status) != "held up":
        # Without a broker no process answers, and there is no need to name each of them.
        parts = [*status["sagas"].items(), *status["participants"].items()]
        return [f"{name}: {its['problem']}" for name, its in parts if its["problem"]]
    return status["problems"] + [
        f"{name}: {counted(saga['lag'], 'record waits', 'records wait')} in its log, "
        "and no list, count or audit includes that yet"
        for name, saga in status["sagas"].items()
        if saga["lag"] and (saga["stall"] or not saga["driving"])
    ]
