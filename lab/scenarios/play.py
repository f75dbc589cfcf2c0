"""Plays a scenario: starts the processes and the sagas, waits until idle, stops, and audits."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial
from itertools import starmap

from ...coordinator import Cancel, Receipt
from ...services.runtime import queries as participant_queries
from ...shared import SagalabError
from ...shared.errors import OutcomeUnknown, Unavailable
from ...shared.host import wait, wall_time
from ...shared.jetstream.broker import OUTAGE
from ...shared.process import together
from ...shared.values import Json
from ..audit.checks import FAILED_CHECKS, check_run
from ..audit.pruned import left_in_journals
from ..audit.witness import Taken, Witness
from ..directory import LabDirectory
from ..faults.arming import release_faults
from ..messages import starting_event
from ..operating.actions import IN_FLIGHT, start_sagas, when_there_is_room
from ..reading.view import LabView
from .idle import wait_until_idle
from .launch import RunningLab, launch
from .machine import Machine
from .repeated_sends import repeating
from .result import conclude, tally
from .scenario import Cancellation
from .sends import send_report
from .spec import LabSpec, Send, Series

# Called periodically with the `sagas` counts and "to place", the starts that are not yet accepted.
OnProgress = Callable[[Json], object]

PROGRESS_S = 0.5
# The end of `run_for` is never skipped, so that a run which was about to finish at a leap does so.
_LAST_S = 10.0


async def play(
    spec: LabSpec,
    directory: LabDirectory,
    on_progress: OnProgress | None = None,
    machine: Machine | None = None,
) -> Json:
    scenario, witness = spec.scenario, Witness()
    is_checked = FAILED_CHECKS in (scenario.expect.model_extra or {})
    busy_for = scenario.simulation.busy_for if scenario.simulation else None
    facts: Json = {"seed": scenario.seed, "released_at_end": 0, "timed_out": True}
    facts["option_doubts"] = list(spec.option_doubts)
    receipts: dict[int, Receipt] = {}
    planned = to_place = sum(series.start.count for series in spec.series)

    def count_down(receipt: Receipt) -> None:
        nonlocal to_place
        to_place -= 1

    async with launch(spec, directory, machine) as lab:
        reporter = on_progress and asyncio.create_task(
            _report(lab.view, lambda sagas: on_progress(sagas | {"to place": to_place}))
        )
        began, storage_faults = wall_time(), lab.process_faults.storage_faults
        resends = storage_faults.resends if any(one.do == "resend" for one in spec.rules) else None
        try:
            with suppress(TimeoutError), lab.machine.skipping_idle_time(lab.view):
                async with (
                    witness.listening(lab.view) if is_checked else nullcontext(),
                    asyncio.timeout(busy_for),
                    _lasting_at_most(scenario.timing.run_for, lab.machine),
                    repeating(lab.view, spec.repeats, witness, resends),
                ):
                    await place(lab, receipts.__setitem__, count_down)
                    await _wait_until_finished(lab, facts)
                    facts["timed_out"] = False
        finally:
            if reporter:
                reporter.cancel()
        facts["ended"] = wall_time()
        facts["seconds"] = round(facts["ended"] - began, 2)
        may_have_pruned = lab.settings.retention or any(one.do == "prune" for one in spec.rules)
        if is_checked and may_have_pruned and not facts["timed_out"]:
            witness.left_in_journals = await left_in_journals(lab.view)
        await _save_external_ledgers(lab)
    if manifest := directory.manifest():
        directory.write_manifest(manifest.model_copy(update={"ended": wall_time()}))
    facts["not_accepted"] = planned - len(directory.accepted()) if facts["timed_out"] else 0
    stopped = LabView(directory, lab.settings, None, spec.saga_types, spec.participants)
    facts["sends"] = await send_report(stopped, spec.sends, receipts)
    if by_hand := storage_faults.rulings.steps:
        facts["resolved"] = sorted(saga_id for _, saga_id in by_hand)
    if is_checked:
        witness.tracebacks = lab.process_faults.tracebacks
        witness.resent = storage_faults.resends.answered
        for index, receipt in receipts.items():
            send = spec.sends[index]
            witness.note_receipt(send.saga.definition.type, send.message, receipt)
        is_idle, has_next_app = not facts["timed_out"], bool(scenario.next_app)
        facts |= await check_run(stopped, witness, is_idle=is_idle, has_next_app=has_next_app)
    return await conclude(stopped, scenario.expect, facts)


@asynccontextmanager
async def _lasting_at_most(seconds: float, machine: Machine) -> AsyncIterator[None]:
    async def end() -> None:
        await wait(max(0, seconds - _LAST_S))
        with machine.skipping_nothing():
            await wait(min(seconds, _LAST_S))
        limit.reschedule(0)

    async with asyncio.timeout(None) as limit:
        ending = asyncio.create_task(end())
        try:
            yield
        finally:
            ending.cancel()


async def place(
    lab: RunningLab,
    on_receipt: Callable[[int, Receipt], object] = lambda index, receipt: None,
    on_started: Callable[[Receipt], object] = lambda receipt: None,
) -> None:
    """Start and cancel the scenario's sagas, send its messages and heal its faults, each in time.

    `on_receipt` gets the index and the receipt of each of the spec's `sends`, and
    `on_started` the receipt of each start.
    """
    scenario, resends = lab.spec.scenario, lab.process_faults.storage_faults.resends
    in_flight = defaultdict[int, asyncio.Semaphore](lambda: asyncio.Semaphore(IN_FLIGHT))

    async def start(series: Series) -> None:
        def note(receipt: Receipt) -> None:
            event, _ = starting_event(series.saga, series.start.data, receipt.id)
            resends.note(Taken(series.saga, receipt.id, event, None, receipt))
            on_started(receipt)

        await wait(series.start.at)
        events, rate = series.events(), series.start.rate
        with lab.machine.skipping_nothing():
            await start_sagas(
                lab.view,
                series.saga,
                events,
                labels=series.start.labels,
                rate=rate,
                timeout_s=None,
                waits_for_room=True,
                on_receipt=note,
            )

    async def cancel(cancellation: Cancellation) -> None:
        await wait(cancellation.at)
        all_series = lab.spec.series
        series = next((one for one in all_series if cancellation.saga in one.ids()), all_series[0])
        await when_there_is_room(
            lambda: lab.client.send(series.saga, cancellation.saga, Cancel(), timeout_s=None)
        )

    async def send(index: int, one: Send) -> None:
        await wait(one.at)
        deliver = partial(lab.client.send, one.saga, one.recipient, one.message, timeout_s=None)
        async with in_flight[one.number]:
            receipt = await when_there_is_room(partial(deliver, message_id=one.message_id))
        if one.message_id and one.message.message_type in one.saga.definition.receives:
            resends.note(Taken(one.saga, one.recipient, one.message, one.message_id, receipt))
        on_receipt(index, receipt)

    async def heal(at_s: float | None) -> None:
        if at_s is not None:
            await wait(at_s)
            with lab.view.board().editing() as plan:
                for armed in plan.rules:
                    armed.healed = True

    starts, cancels = map(start, lab.spec.series), map(cancel, scenario.cancel)
    sends = starmap(send, enumerate(lab.spec.sends))
    await together(*starts, *cancels, *sends, heal(scenario.timing.heal_at))


async def _save_external_ledgers(lab: RunningLab) -> None:
    """Save external participants' ledgers, because the audit cannot read their files.

    The coordinators are stopped first, so that no saga's state is newer than the saved ledgers.
    """
    for name in lab.spec.scenario.processes.external:
        await lab.supervisor.stop(lab.spec.coordinators)
        with suppress(SagalabError):  # The audit then says "not audited".
            lab.directory.save_ledger(
                name, await lab.view.ask_participant(name, participant_queries.books())
            )


async def _wait_until_finished(lab: RunningLab, facts: Json) -> None:
    storage_faults = lab.process_faults.storage_faults
    while True:
        ended_before = storage_faults.ended
        if held := (await wait_until_idle(lab.view)).held:
            facts["released_at_end"] += held
            await release_faults(lab.view)
        elif await _closes_disputes(lab):
            continue
        # A storage fault that ran meanwhile, such as a reset, may be about to reopen sagas.
        elif storage_faults.begun == ended_before:
            return


async def _closes_disputes(lab: RunningLab) -> bool:
    try:
        return bool(await lab.process_faults.storage_faults.rulings.close_disputes())
    except (Unavailable, OutcomeUnknown, *OUTAGE):
        return True  # The lab is not idle after all.


async def _report(view: LabView, on_progress: OnProgress) -> None:
    while True:
        with suppress(SagalabError):
            on_progress((await tally(view))["sagas"])
        await asyncio.sleep(PROGRESS_S)
