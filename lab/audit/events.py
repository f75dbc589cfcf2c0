"""Checks that each copy of a domain event that a service published has reached its saga type.

A service notes the sequence under which the broker stored each copy. A copy is lost only if its
saga type does not have it, and the stream has nothing more to deliver at that sequence.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from nats.js.api import StreamState

from ...coordinator.admin import reports
from ...coordinator.storage import queries
from ...coordinator.storage.queries.answers import Arrivals
from ...services.protocol.records import EventCopy
from ...services.runtime import queries as participant_queries
from ...shared import SagalabError
from ...shared.jetstream.broker import OUTAGE
from ...shared.jetstream.rpc import ask
from ...shared.partitions import PARTITIONS_MAX, partition_of
from ...shared.wire.subjects import Channel, Names
from ..reading.view import LabView

FATES = ("arrived", "on_their_way", "dropped", "pruned", "lost")


@dataclass
class EventFindings:
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(FATES, 0))
    # (saga id, what was lost)
    lost: list[tuple[str, str]] = field(default_factory=list)
    # The publishers and saga types that could not be asked, and why.
    lacking: dict[str, str] = field(default_factory=dict)


async def audit_events(view: LabView, publishers: Iterable[str]) -> EventFindings:
    """Read publishers, then streams, then sagas.

    That is the order in which an event travels, so one that moves during the audit is still seen
    somewhere.
    """
    findings, names = EventFindings(), Names(view.settings.namespace)
    copies: dict[str, dict[str, tuple[str, EventCopy, bool]]] = defaultdict(dict)
    for name in publishers:
        try:
            published = await view.ask_participant(name, participant_queries.published())
        except SagalabError as error:
            findings.lacking[name] = str(error)
            continue
        for is_sent, its in ((False, published["unsent"]), (True, published["sent"])):
            for copy in its:
                copies[copy.subject][copy.message_id] = name, copy, is_sent
    for saga_type in view.saga_types:
        logs = {names.log(saga_type, number): number for number in range(PARTITIONS_MAX)}
        channels = logs | {names.live(saga_type): 0}
        if used := {one: number for one, number in channels.items() if one.subject in copies}:
            try:
                await _follow(view, saga_type, used, copies, findings)
            except SagalabError as error:
                findings.lacking[saga_type] = str(error)
    return findings


async def _follow(
    view: LabView,
    saga_type: str,
    channels: dict[Channel, int],
    copies: dict[str, dict[str, tuple[str, EventCopy, bool]]],
    findings: EventFindings,
) -> None:
    """`channels` has the partition that reads each one."""
    streams: dict[Channel, StreamState] = {}
    for channel in channels if view.is_connected else ():
        with suppress(*OUTAGE):
            streams[channel] = (await view.client.broker.js.stream_info(channel.stream)).state
    kinds = sorted({copy.type for one in channels for _, copy, _ in copies[one.subject].values()})
    arrivals = await view.ask_saga(saga_type, queries.arrivals(kinds=kinds))
    readers, is_conclusive = arrivals.get("partitions", [arrivals]), "partitions" not in arrivals
    if not is_conclusive:
        # An event that one partition has read past may be on its way to another.
        is_conclusive = await _have_forwards_arrived(view, saga_type)
        arrivals = await view.ask_saga(saga_type, queries.arrivals(kinds=kinds))
        for reader, later in zip(readers, arrivals["partitions"], strict=False):
            reader["pruned_to"] = later["pruned_to"]
    ids = {message_id for message_id, _, _ in arrivals["events"]}
    # An outcome is repeated to its asker under a new id, and any one of those will do.
    outcomes = {(kind, operation) for _, kind, operation in arrivals["events"] if operation}
    for channel, number in channels.items():
        for publisher, copy, is_sent in copies[channel.subject].values():
            if copy.message_id in ids or (copy.type, copy.operation_id) in outcomes:
                fate = "arrived"
            elif is_sent:
                fate = fate_of_missing(
                    copy.sequence, channel, streams.get(channel), readers[number]
                )
            else:
                fate = "on_their_way"
            # If it was forwarded, or its saga has moved, only another partition could show it.
            owners = {partition_of(copy.saga, count) for count in arrivals["counts"]} - {number}
            if fate == "lost" and any(readers[one]["pruned_to"] is not None for one in owners):
                fate = "pruned"
            if fate == "lost" and not is_conclusive:
                fate = "on_their_way"
            # After a rebase, a copy that is sent again has another sequence than its pruned record.
            if fate == "lost" and await _is_pruned(view, saga_type, copy.saga):
                fate = "pruned"
            findings.counts[fate] += 1
            if fate == "lost":
                what = f"{publisher} published {copy.type}, and {saga_type} never got it"
                findings.lost.append((copy.saga, what))


async def _is_pruned(view: LabView, saga_type: str, saga_id: str) -> bool:
    saga = await view.ask_saga(saga_type, queries.current(id=saga_id))
    return saga is not None and saga["pruned"]


async def _have_forwards_arrived(view: LabView, saga_type: str) -> bool:
    if not view.is_connected:
        return False
    broker = view.client.broker
    return await ask(broker, broker.names.ask_saga(saga_type), reports.drain())


def fate_of_missing(
    sequence: int | None, channel: Channel, stream: StreamState | None, arrivals: Arrivals
) -> str:
    """`stream` was read before `arrivals`. It is None if the broker could not be asked."""
    if sequence is None:
        return "dropped"
    pruned_to = arrivals["pruned_to"]
    if channel.is_queue:
        is_gone = stream and not (stream.messages and stream.first_seq <= sequence)
        # A prune deletes the oldest publications that are done.
        is_pruned = pruned_to is not None and sequence < (arrivals["first_live"] or sequence + 1)
    else:
        is_gone = sequence <= arrivals["read_to"]
        is_pruned = pruned_to is not None and sequence <= pruned_to
    if is_gone or (stream and sequence > stream.last_seq):
        return "pruned" if is_pruned else "lost"
    return "pruned" if is_pruned and stream is None else "on_their_way"
