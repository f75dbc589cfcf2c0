"""Injects the faults that act on streams and buckets, and an operator's commands to the holder."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from datetime import timedelta

from ...coordinator import Checkpoints
from ...coordinator.storage.queries.answers import HolderStatus
from ...shared.errors import SagalabError
from ...shared.faults.board import Board, Firing
from ...shared.faults.rules import Armed
from ...shared.host import monotonic, this_host
from ...shared.jetstream.broker import OUTAGE, PATIENCE_S, broker_says
from ...shared.tracing.spans import now_us
from ...shared.wire.subjects import Channel, Names
from ..reading.view import LabView
from ..status.status import holder_status
from .full_stream import Filler
from .resends import Resends
from .rulings import Rulings

# A lease holder that is killed during a request never answers, so the wait needs a limit.
_ANSWER_S_MAX = 5.0
_RETRY_S = 0.2
_OPERATOR_LOOKS_S = 2.0


def fillable(names: Names, target: str, saga_types: Sequence[str]) -> Channel:
    """A saga type's log, or a participant's queue of commands."""
    return names.log(target) if target in saga_types else names.commands(target)


class StorageFaults:
    def __init__(
        self,
        view: LabView,
        board: Board,
        is_in_force: Callable[[Armed], bool],
        last: Callable[[Firing, float], Awaitable[None]],
    ) -> None:
        """`last` waits until a lasting fault is over, and records its end."""
        self.resends, self.rulings = Resends(view.client), Rulings(view)
        self._broker = view.client.broker
        self._board = board
        self._saga_types = view.saga_types
        self._is_in_force = is_in_force
        self._last = last
        self._filler = Filler(self._broker)
        # The latest failed attempt of each rule, kept until an attempt succeeds.
        self._failures: dict[int, Firing] = {}
        # How many attempts have begun and ended. A run does not finish while one is under way.
        self.begun = self.ended = 0

    async def inject(self, armed: Armed) -> None:
        """Inject the fault, retrying after an outage or a refusal so that a slow takeover does not
        make the run skip it.
        """
        give_up_at = monotonic() + PATIENCE_S
        try:
            while self._is_in_force(armed) and monotonic() < give_up_at:
                firing = self._firing(armed)
                try:
                    return await self._attempt(armed, firing)
                except SagalabError as error:
                    self._failures[armed.number] = firing.fail(str(error))
                except OUTAGE as error:
                    self._failures[armed.number] = firing.fail(broker_says(error))
                await asyncio.sleep(_RETRY_S)
        finally:
            if failure := self._failures.pop(armed.number, None):
                self._board.record(failure)

    async def rebase_stalled_logs(self, reason: str) -> None:
        """Stand in for the operator who, after a power cut, mends each log that lacks records."""
        left: set[tuple[str, int | None, str | None]] = set()
        while True:
            await asyncio.sleep(_OPERATOR_LOOKS_S)
            for saga_type in self._saga_types:
                with suppress(SagalabError, *OUTAGE):
                    status = await holder_status(self._broker, saga_type)
                    if not (stall := status["stall"]) or stall["kind"] != "log":
                        continue
                    number = stall.get("partition")
                    store = (status if number is None else status["partitions"][number])["store"]
                    # If each of two stores has something that the other lacks, the first is kept.
                    chosen = stall["ahead"] if (saga_type, number, stall["ahead"]) in left else None
                    left.add((saga_type, number, store))
                    holder = Checkpoints(self._broker, saga_type, number)
                    async with asyncio.timeout(PATIENCE_S):
                        await holder.rebase(reason=reason, from_node=chosen)

    async def _attempt(self, armed: Armed, firing: Firing) -> None:
        rule = armed.rule
        async with AsyncExitStack() as stack:
            self.begun += 1
            try:
                if rule.stream:
                    channel = fillable(self._broker.names, rule.stream, self._saga_types)
                    await stack.enter_async_context(self._filler.filled(channel))
                    outcome = None
                else:
                    outcome = await self._inject_once(armed)
            finally:
                self.ended += 1
            self._failures.pop(armed.number, None)
            self._board.record(firing)
            if outcome:
                self._board.record(firing.end(outcome))
            else:
                await self._last(firing, math.inf if rule.lasts is None else rule.lasts)

    async def _inject_once(self, armed: Armed) -> str:
        rule, names = armed.rule, self._broker.names
        saga_type = rule.type or self._saga_types[0]
        if rule.bucket:
            stream = {
                "lease": f"KV_{names.lease(saga_type)}",
                "registry": f"KV_{names.registry}",
                "snapshots": f"OBJ_{names.snapshots(saga_type)}",
            }[rule.bucket]
            await self._broker.js.delete_stream(stream)
            return "deleted"
        if rule.do == "resend":
            return await self.resends.resend()
        holder, reason = Checkpoints(self._broker, saga_type), f"fault {armed.number}: {rule}"
        try:
            async with asyncio.timeout(_ANSWER_S_MAX):
                if rule.do == "trim":
                    return f"removed {(await holder.trim(reason=reason))['removed']:,} records"
                if rule.do == "prune":
                    pruned = await holder.prune(timedelta(), reason=reason)
                    return f"pruned {pruned['pruned']:,} sagas"
                if rule.do == "unpark":
                    return f"{len((await holder.unpark())['unparked']):,} sagas went on"
                if rule.do == "resolve":
                    return await self.rulings.undo_by_hand()
                if rule.partitions:
                    return await self._repartition(rule.on, rule.partitions, reason)
                status: HolderStatus = await holder.show()
                if "partitions" in status:  # Each rule takes another one.
                    status = status["partitions"][armed.number % status["counts"][-1]]
                    holder = Checkpoints(self._broker, saga_type, status["partition"])
                to = max(status["floor"], status["checkpoint"] - rule.back if rule.back else 0)
                done = await holder.reset(to, reason=reason)
                return f"went back from {done['from']} to {done['to']}"
        except TimeoutError:
            raise SagalabError("the holder gave no answer") from None

    async def _repartition(self, saga_type: str | None, count: int, reason: str) -> str:
        """It only begins the change, so that other faults can strike while it is under way."""
        for name in [saga_type] if saga_type else self._saga_types:
            await Checkpoints(self._broker, name).repartition(count, reason=reason, wait=False)
        return f"began the change to {count}"

    def _firing(self, armed: Armed) -> Firing:
        rule = armed.rule
        saga_type, process = rule.type or self._saga_types[0], "broker"
        if rule.partitions or rule.do in ("resend", "resolve"):
            saga_type, process = rule.on or "", "coordinator"
        elif rule.stream in self._saga_types:
            saga_type = str(rule.stream)
        elif rule.stream:
            saga_type, process = "", rule.stream
        elif rule.bucket == "registry":
            saga_type = ""
        elif not rule.bucket:
            process = "coordinator"
        return Firing(
            number=armed.number,
            do=rule.do,
            rule=str(rule),
            process=process,
            pid=this_host().pid(),
            time_us=now_us(),
            target=rule.target or saga_type,
            saga_type=saga_type,
        )
