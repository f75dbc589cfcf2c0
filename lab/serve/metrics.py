"""A serving process's OpenTelemetry metrics and its readiness.

They are read from its store and its `status` answer when wanted, so the work itself counts nothing.
"""

import asyncio
import os
import socket
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import TypeVar

from opentelemetry.metrics import CallbackOptions, Meter, Observation

from ...coordinator.cluster.role import NOT_FOLLOWING
from ...coordinator.storage import queries
from ...coordinator.storage.queries.answers import HolderStatus, NodeReport
from ...coordinator.storage.schema import store_path
from ...services.runtime import queries as participant_queries
from ...shared import SagalabError
from ...shared.jetstream.broker import OUTAGE, Broker
from ...shared.jetstream.permissions import denied_to_this_process
from ...shared.jetstream.rpc import ask
from ...shared.partitions import PARTITIONS_MAX
from ...shared.questions import Question
from ...shared.wire.subjects import Channel
from ..status.status import (
    holder_status,
    labelled_partitions,
    process_status,
    queue_depth,
    write_failure,
)

A = TypeVar("A")
Reading = tuple[str, float, dict[str, str]]

GAUGES = {
    "holder": ("", "1 on the node that holds the lease, else 0."),
    "lag": ("{record}", "Records in the log after the checkpoint."),
    "stall": ("s", "How long the saga type has been stalled; 0 if it is not."),
    "sagas.open": ("{saga}", "Sagas that have not settled."),
    "sagas.escalated": ("{saga}", "Sagas that are flagged for an operator."),
    "sagas.parked": ("{saga}", "Sagas that wait because a handler fails for them."),
    "sagas.at_risk": ("{cent}", "Money that no settlement accounts for, in minor units."),
    "unknown_outcome.age": ("s", "How long the oldest unknown outcome has been unknown."),
    "outbox.depth": ("{message}", "Committed messages that the broker has not acknowledged."),
    "backlog": ("{message}", "Commands and inquiries that wait for the participant."),
    "application.waiting": ("{message}", "Messages that wait in the application's outbox."),
    "application.rejected": ("{message}", "Messages in that outbox that sagas have rejected."),
}
_READINESS_S_MAX = 2.0
_DURATION_BOUNDS_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 3600)


class Probe:
    """Reads the metrics of a coordinator if `saga_types` is given, else of the
    participant `name`.
    """

    def __init__(self, broker: Broker, meter: Meter, name: str, saga_types: Sequence[str]) -> None:
        self._broker = broker
        self._name = name
        self._saga_types = saga_types
        self._readings: list[Reading] = []
        self._lock = asyncio.Lock()
        # By store: the last history row that this process or an earlier holder has counted.
        self._counted: dict[Path, int] = defaultdict(int)
        for saga_type, number in product(saga_types, range(PARTITIONS_MAX)):
            # A new store has nothing from before this process.
            if (store := store_path(broker.settings.dir, saga_type, number)).exists():
                with suppress(SagalabError):
                    self._counted[store] = queries.run(store, queries.handled())["until"]
        for gauge, (unit, about) in GAUGES.items():
            callback = partial(self._observe, gauge)
            meter.create_observable_gauge(f"sagalab.{gauge}", [callback], unit, about)
        self._verdicts = meter.create_counter(
            "sagalab.verdicts", "{record}", "Records handled, by verdict."
        )
        self._durations = meter.create_histogram(
            "sagalab.saga.duration",
            "s",
            "From a saga's start until it settled.",
            explicit_bucket_boundaries_advisory=_DURATION_BOUNDS_S,
        )

    async def problems(self) -> list[str]:
        """Why the process is not ready; empty if it is."""
        try:
            async with asyncio.timeout(_READINESS_S_MAX):
                problems = await self._problems_of_work()
        except TimeoutError:
            problems = ["the broker does not answer in time"]
        return denied_to_this_process() or problems  # A missing permission explains the others.

    async def _problems_of_work(self) -> list[str]:
        names = self._broker.names
        try:
            if not self._saga_types:
                status = await process_status(self._broker, self._name)
                queues = names.commands(self._name), names.inquiries(self._name)
                problem = status["problem"] or await write_failure(self._broker, *queues)
                return [problem] if problem else []
            statuses = await asyncio.gather(
                *(holder_status(self._broker, t) for t in self._saga_types)
            )
        except SagalabError as error:
            return [str(error)]
        checks = [
            self._problem_of(label, status, names.log(saga_type, number))
            for saga_type, whole in zip(self._saga_types, statuses, strict=True)
            for number, (label, status) in enumerate(labelled_partitions(saga_type, whole))
        ]
        return [problem for problem in await asyncio.gather(*checks) if problem]

    async def _problem_of(self, label: str, status: HolderStatus, log: Channel) -> str | None:
        if not status["holder"]:
            return f"{label}: no coordinator answers as its holder"
        if not (node := _this_node(status)):
            return f"{label}: its holder has not heard from this node"
        if node["role"] != "holder":
            problem = None if node["obstacle"] == NOT_FOLLOWING else node["obstacle"]
        elif status["stall"]:
            return f"{label} is stalled: {status['stall']['error']}"
        else:
            problem = status["problem"] or await write_failure(self._broker, log)
        return problem and f"{label}: {problem}"

    async def sample(self) -> None:
        """Read the metrics.

        One that cannot be read is omitted, because a stale value would mislead.
        """
        async with self._lock:
            readings: list[Reading] = []
            for saga_type in self._saga_types:
                with suppress(SagalabError):
                    readings += await self._read_saga_type(saga_type)
            if not self._saga_types:
                with suppress(SagalabError, *OUTAGE):
                    readings += await self._read_participant()
            self._readings = readings

    async def _read_saga_type(self, saga_type: str) -> list[Reading]:
        labels = {"saga.type": saga_type}
        try:
            status = await holder_status(self._broker, saga_type)
        except SagalabError:
            return [("holder", 0, labels)]
        readings = []
        for number, part in enumerate(status.get("partitions", [status])):
            its = labels | ({"saga.partition": str(number)} if "partitions" in status else {})
            store = store_path(self._broker.settings.dir, saga_type, number)
            readings += await self._read_partition(store, part, its)
        return readings

    async def _read_partition(
        self, store: Path, status: HolderStatus, labels: dict[str, str]
    ) -> list[Reading]:
        async def read(question: Question[A]) -> A:
            return await asyncio.to_thread(queries.run, store, question)

        node = _this_node(status)
        if not (node and node["role"] == "holder"):
            if status["holder"]:
                self._counted[store] = (await read(queries.handled()))["until"]
            return [("holder", 0, labels)]
        handled = await read(queries.handled(after=self._counted[store]))
        self._counted[store] = handled["until"]
        for verdict, count in handled["verdicts"].items():
            self._verdicts.add(count, labels | {"saga.verdict": verdict})
        for _, duration_s, ending in handled["settled"]:
            self._durations.record(max(duration_s, 0), labels | {"saga.status": ending})
        summary, unknown_since = await read(queries.summary()), await read(queries.oldest_unknown())
        values = {
            "holder": 1,
            "lag": status["lag"],
            "stall": time.time() - status["stall"]["since_us"] / 1e6 if status["stall"] else 0,
            "sagas.open": summary["open"],
            "sagas.escalated": summary["escalated"],
            "sagas.parked": summary["parked"],
            "sagas.at_risk": summary["at_risk_cents"],
            "unknown_outcome.age": time.time() - unknown_since if unknown_since else 0,
            "outbox.depth": (status["unsent"] or 0) + (status["held"] or 0),
        }
        return [(gauge, value, labels) for gauge, value in values.items()]

    async def _read_participant(self) -> list[Reading]:
        names, labels = self._broker.names, {"participant": self._name}
        status = await process_status(self._broker, self._name)
        queues = (names.commands(self._name), names.inquiries(self._name))
        backlog = sum([(await queue_depth(self._broker, queue))[0] for queue in queues])
        depth = status["unsent"] + status["held"]
        readings: list[Reading] = [("outbox.depth", depth, labels), ("backlog", backlog, labels)]
        with suppress(SagalabError):  # The others can be read while the store is down.
            question = participant_queries.outbox(limit=0)
            subject = names.ask_participant(self._name)
            if outbox := await ask(self._broker, subject, question, timeout_s=_READINESS_S_MAX):
                readings.append(("application.waiting", outbox["waiting"], labels))
                readings.append(("application.rejected", outbox["rejected"], labels))
        return readings

    def _observe(self, gauge: str, options: CallbackOptions) -> Iterable[Observation]:
        return [Observation(value, its) for name, value, its in self._readings if name == gauge]


def _this_node(status: HolderStatus) -> NodeReport | None:
    me = socket.gethostname(), os.getpid()
    return next((node for node in status["nodes"] if (node["host"], node["pid"]) == me), None)
