"""How a lab's processes, saga types and participants are doing."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NotRequired, TypeVar

from nats.js.errors import APIError
from typing_extensions import TypedDict

from ...coordinator.admin import reports
from ...coordinator.storage import queries
from ...coordinator.storage.queries.answers import (
    HolderStatus,
    NodeReport,
    StallReport,
    StoreProgress,
    Summary,
)
from ...coordinator.storage.queries.scheduling import ScheduleReport
from ...services.runtime import queries as participant_queries
from ...services.runtime.queries import Complaint
from ...shared import SagalabError
from ...shared.jetstream.broker import OUTAGE, Broker, NotPermitted
from ...shared.jetstream.rpc import NoAnswer, ask
from ...shared.jetstream.work_queue import QUEUE_CONSUMER
from ...shared.outbox.application import OutboxReport
from ...shared.questions import PROCESS_STATUS, Knowable, ProcessStatus, validated
from ...shared.values import Json
from ...shared.wire.subjects import Channel
from ..directory import proxy_name
from ..reading.clock import lab_time
from ..reading.view import LabView
from ..wording import log_name
from .outboxes import outbox_problem, outbox_remarks
from .schedules import schedule_problem

_ANSWER_S = 1.0
_NO_SUCH_SEQUENCE = 2**62


class LogStatus(TypedDict):
    """What can be told now of a `HolderStatus`. A value is None if whatever knows it is down."""

    holder: Knowable[str]
    driving: Knowable[bool]
    checkpoint: Knowable[int]
    generation: Knowable[int]
    entry: Knowable[int]
    last: Knowable[int]
    lag: Knowable[int]
    unsent: Knowable[int]
    held: Knowable[int]
    parked: Knowable[int]
    live_failed: Knowable[int]
    replaying: Knowable[bool]
    repartitioning: Knowable[bool]
    stall: Knowable[StallReport]
    problem: Knowable[str]
    nodes: Knowable[list[NodeReport]]
    counts: NotRequired[list[int]]
    partitions: NotRequired[list["LogStatus"]]
    partition: NotRequired[int]
    retired: NotRequired[bool]


class SagaTypeStatus(LogStatus):
    summary: Knowable[Summary]
    schedules: NotRequired[list[ScheduleReport]]
    unreadable: NotRequired[str]


class ParticipantStatus(TypedDict):
    answers: bool
    is_pulling: bool
    complaints: list[Complaint]
    outbox: Knowable[OutboxReport]
    # The same in words.
    outbox_remarks: list[str]
    backlog: Knowable[int]
    under_way: Knowable[int]
    unsent: Knowable[int]
    held: Knowable[int]
    set_aside: Knowable[int]
    last_reply: Knowable[float]
    problem: Knowable[str]
    unreadable: NotRequired[str]


class LabStatus(TypedDict):
    dir: str | None
    up: bool
    inspector: str | None
    simulated: bool
    syncs_each_write: bool | None
    processes: dict[str, Json]
    sagas: dict[str, SagaTypeStatus]
    participants: dict[str, ParticipantStatus]
    problems: list[str]


Log = TypeVar("Log", StoreProgress, HolderStatus, LogStatus)


async def status(view: LabView, *, with_summaries: bool = True) -> LabStatus:
    sagas, participants = await asyncio.gather(
        asyncio.gather(*(saga_status(view, name, with_summaries) for name in view.saga_types)),
        asyncio.gather(*(participant_status(view, name) for name in view.participants)),
    )
    is_up, processes = view.is_up, view.directory.processes()
    if not is_up:
        processes = {name: {**p, "pid": None, "state": "down"} for name, p in processes.items()}
    found: LabStatus = {
        "dir": str(view.directory.path) if view.manifest else None,
        "up": is_up,
        "inspector": view.manifest.inspector if view.manifest and is_up else None,
        "simulated": bool(view.manifest and view.manifest.simulated),
        "syncs_each_write": view.manifest.syncs_each_write if view.manifest else None,
        "processes": processes,
        "sagas": dict(zip(view.saga_types, sagas, strict=True)),
        "participants": dict(zip(view.participants, participants, strict=True)),
        "problems": [],
    }
    return found | {"problems": list(_problems(found))}


def _problems(found: LabStatus) -> Iterator[str]:
    """Each reason why some work cannot move."""
    if not found["up"]:
        yield "nothing is running"
        return
    for name, saga in found["sagas"].items():
        for label, part in labelled_partitions(name, saga):
            if not part["holder"]:
                yield f"{label}: no coordinator answers as its holder"
            elif not (part["driving"] or part["stall"]):
                yield f"{label}: {part['holder']} has the lease and has not begun to work"
            if part["stall"]:
                yield f"{label} is stalled: {part['stall']['error']}"
        if saga["repartitioning"]:
            yield f"{name} is going to {saga['counts'][-1]} partitions; some sagas wait"
        if saga["parked"]:
            yield f"{name}: {saga['parked']:,} parked; see `sagalab list --parked`"
        yield from filter(None, map(schedule_problem, saga.get("schedules", ())))
    for name, participant in found["participants"].items():
        if not (participant["answers"] or participant["is_pulling"]):
            yield f"{name}: no process takes its commands"
        if problem := outbox_problem(participant["outbox"]):
            yield f"{name}: {problem}"
    for statuses in (found["sagas"], found["participants"]):
        yield from (f"{name}: {its['problem']}" for name, its in statuses.items() if its["problem"])


def labelled_partitions(saga_type: str, status: Log) -> list[tuple[str, Log]]:
    """The status of each partition, with what to call it. A type without any is its own."""
    parts = status.get("partitions", [status])
    return [(log_name(saga_type, part.get("partition")), part) for part in parts]


async def saga_status(view: LabView, saga_type: str, with_summary: bool = True) -> SagaTypeStatus:
    known: Json = {}
    with _noting_unreadable(known):
        known |= await view.ask_saga(saga_type, queries.progress())
        if with_summary:
            known["summary"] = await view.ask_saga(saga_type, queries.summary())
        if schedules := await view.ask_saga(saga_type, queries.schedules()):
            known["schedules"] = schedules
    if view.is_connected:
        with suppress(SagalabError):
            known |= await holder_status(view.client.broker, saga_type)
    found = validated(SagaTypeStatus, known)
    if view.is_connected:
        broker = view.client.broker
        if found["last"] is None:
            with suppress(*OUTAGE):
                await _add_lag(broker, saga_type, found)
        numbers = range(len(found.get("partitions", [found])))
        kinds = broker.names.log, broker.names.journal
        logs = (kind(saga_type, number) for number in numbers for kind in kinds)
        found["problem"] = found["problem"] or await write_failure(broker, *logs)
    found["problem"] = found.get("unreadable") or found["problem"]
    for part in (found, *found.get("partitions", ())):
        if stall := part["stall"]:
            stall["age_s"] = round(lab_time() - stall["since_us"] / 1e6, 1)
            stall["mend"] = stall["remedy"] or _mend(saga_type, stall)
    return found


async def _add_lag(broker: Broker, saga_type: str, found: LogStatus) -> None:
    parts = found.get("partitions", [found])
    for number, part in enumerate(parts):
        log = await broker.js.stream_info(broker.names.log(saga_type, number).stream)
        part["last"] = log.state.last_seq
        if part["checkpoint"] is not None:
            part["lag"] = max(0, log.state.last_seq - part["checkpoint"])
    if "partitions" in found:
        found["last"] = sum(part["last"] or 0 for part in parts)
        found["lag"] = sum(part["lag"] or 0 for part in parts)


async def participant_status(view: LabView, name: str) -> ParticipantStatus:
    known: Json = {"answers": False, "is_pulling": False, "complaints": [], "outbox_remarks": []}
    with _noting_unreadable(known):
        known |= await view.ask_participant(name, participant_queries.activity())
    found = validated(ParticipantStatus, known)
    found["outbox_remarks"] = outbox_remarks(name, found["outbox"])
    if view.is_connected:
        broker = view.client.broker
        queues = (broker.names.commands(name), broker.names.inquiries(name))
        with suppress(*OUTAGE):
            found["backlog"] = sum([(await queue_depth(broker, queue))[0] for queue in queues])
            # A participant in another language need not answer questions.
            consumer = await broker.js.consumer_info(queues[0].stream, QUEUE_CONSUMER)
            found["is_pulling"] = bool(consumer.num_waiting)
        with suppress(SagalabError):
            live = await process_status(broker, name)
            last_reply = live["last_reply"] or found["last_reply"]
            found = validated(ParticipantStatus, {**found, **live, "last_reply": last_reply})
            found["answers"] = True
        if view.is_external(name):
            with suppress(SagalabError):  # Faults strike its replies in the proxy.
                proxy = await process_status(broker, proxy_name(name))
                found["unsent"], found["held"] = proxy["unsent"], proxy["held"]
        found["problem"] = found["problem"] or await write_failure(broker, *queues)
    found["problem"] = found.get("unreadable") or found["problem"]
    return found


@contextmanager
def _noting_unreadable(found: Json) -> Iterator[None]:
    """An unreachable store leaves its figures unknown.

    An unreadable store is reported as a problem.
    """
    try:
        yield
    except NoAnswer:
        pass
    except SagalabError as error:
        found["unreadable"] = str(error)


async def write_failure(broker: Broker, *channels: Channel) -> str | None:
    """After one failed write, nats-server 2.15 stores nothing more in that stream, silently.

    It does give the old error to a request that deletes a message, so this asks it to delete one
    that cannot exist. A replicated stream is left alone, since all replicas would apply that.
    """
    if not broker.client.server_is_at_least((2, 12)):
        return None
    for channel in channels:
        try:
            if (await broker.js.stream_info(channel.stream)).config.num_replicas == 1:
                await broker.js.delete_msg(channel.stream, _NO_SUCH_SEQUENCE)
        except APIError as error:
            if "/" in (error.description or ""):  # Only a failed write names a file.
                return (
                    f"the broker has stopped storing in {channel.stream} after a failed write "
                    f"({error.description}): make room on its disk, then restart it"
                )
        except NotPermitted as error:
            return f"cannot tell whether the broker still stores in {channel.stream}: {error}"
        except OUTAGE:
            # The outage is reported by the callers that need the broker.
            return None
    return None


async def holder_status(
    broker: Broker, saga_type: str, timeout_s: float = _ANSWER_S
) -> HolderStatus:
    return await ask(
        broker, broker.names.ask_saga(saga_type), reports.status(), timeout_s=timeout_s
    )


async def process_status(broker: Broker, participant: str) -> ProcessStatus:
    subject = broker.names.ask_participant(participant)
    return await ask(broker, subject, PROCESS_STATUS, timeout_s=_ANSWER_S)


async def queue_depth(broker: Broker, queue: Channel) -> tuple[int, int]:
    """The messages that are not yet acknowledged, and the deliveries so far."""
    info = await broker.js.consumer_info(queue.stream, QUEUE_CONSUMER)
    delivered = info.delivered.consumer_seq if info.delivered else 0
    return (info.num_pending or 0) + (info.num_ack_pending or 0), delivered


def _mend(saga_type: str, stall: StallReport) -> str:
    if "partition" in stall:
        saga_type += f" --partition {stall['partition']}"
    skip = f"sagalab checkpoint skip {saga_type} --at {stall['position']} --reason TEXT"
    return {
        "handler": f"restart with the handler fixed, or: {skip}",
        "record": skip,
        "log": f"sagalab checkpoint rebase {saga_type} --reason TEXT",
        "store": "free the disk, or end the process that has the store locked; it then goes on",
    }[stall["kind"]]
