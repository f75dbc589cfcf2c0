"""What any holder answers for a partitioned saga type as a whole, by asking its partitions.

So clients need to know nothing of partitions.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from typing import Any, TypeVar

from ...shared.errors import SagalabError
from ...shared.host import monotonic
from ...shared.jetstream.rpc import NoAnswer, PartitionOutOfReach, Repartitioning, ask
from ...shared.partitions import Partition, partition_of
from ...shared.questions import Question, validated
from ..cluster.holder import Holder
from ..cluster.repartitioning import LOOK_S
from ..storage import queries
from ..storage.queries import merging
from ..storage.queries.answers import HolderStatus, NodeReport
from ..storage.queries.merging import Partitions
from . import reports
from .declaring import COMMANDS

A = TypeVar("A")

# Less than a caller waits for the status of the whole type.
_STATUS_S_MAX = 0.8
_QUERY_S_MAX = 30.0
_COMMAND_S_MAX = 600.0
_CHANGE_S_MAX = 10.0
# A client sends a message again if the checkpoint is past it and it has no verdict.
_PAST_EVERY_RECORD = 2**53


class WholeType:
    def __init__(self, holder: Holder) -> None:
        self._broker = holder.process.broker
        self._layout = holder.layout
        self._type = holder.saga.definition.type
        self._peers = holder.peers

    async def answer(self, question: Question[Any]) -> object:
        if question.name == "status":
            return await self.status()
        if question.name in COMMANDS:
            return await self._command(question)
        give_up_at = monotonic() + _CHANGE_S_MAX
        while True:
            try:
                return await self._query(question)
            except (Repartitioning, NoAnswer) as error:
                if isinstance(error, NoAnswer) and not self._layout.is_changing:
                    raise
                if monotonic() > give_up_at:
                    raise PartitionOutOfReach(str(error)) from None
            await asyncio.sleep(2 * LOOK_S)

    async def ask_one(
        self, number: int, question: Question[A], timeout_s: float = _COMMAND_S_MAX
    ) -> A:
        if number not in self._layout.numbers:
            last = self._layout.numbers[-1]
            raise SagalabError(f"{self._type} has no partition {number}; the last is {last}")
        subject = self._broker.names.ask_partition(self._type, number)
        try:
            return await ask(
                self._broker, subject, question.given(partition=number), timeout_s=timeout_s
            )
        except NoAnswer:
            raise PartitionOutOfReach(
                f"no coordinator answers for partition {number} of {self._type}"
            ) from None

    def _partitions(self, counts: list[int], timeout_s: float) -> Partitions:
        """Each refuses to answer unless it divides the sagas by these counts."""
        return Partitions(
            counts, lambda n, its: self.ask_one(n, its.given(counts=counts), timeout_s)
        )

    async def _query(self, question: Question[Any]) -> object:
        counts, arguments = self._layout.counts, question.arguments
        if question.name == "drain":
            return await self._has_handled_all(counts, None)
        partitions = self._partitions(counts, _QUERY_S_MAX)
        found = await partitions.answer(question)
        if question.name == "current" and not found:
            if not await self._has_handled_all(counts, [arguments["id"]]):
                raise NoAnswer(f"{self._type} has records that it has not handled yet")
            return await partitions.answer(question)
        if question.name == "receipts":
            is_missing = {*chain(*arguments["messages"].values())}.difference(
                found["parked"], *found["verdicts"].values()
            )
            if is_missing and await self._has_handled_all(counts, arguments["sagas"]):
                return await partitions.answer(question) | {"checkpoint": _PAST_EVERY_RECORD}
            found["checkpoint"] = 0
        return found

    async def _has_handled_all(self, counts: list[int], sagas: Iterable[str] | None) -> bool:
        """Whether each record that is stored by now for these sagas, or for any, has been handled.

        A record is forwarded once at most, so two rounds are enough: one over every log that it
        may have been sent to, and one over those that it then belongs in.
        """
        partitions = self._partitions(counts, _STATUS_S_MAX)
        first = second = {*range(max(counts))}
        if sagas is not None:
            second = {*partitions.by_owner(sagas)}
            first = {0, *(partition_of(saga, count) for saga in sagas for count in counts)}
        with suppress(SagalabError):
            for numbers in (first, second):
                if not all(await partitions.ask_each(dict.fromkeys(numbers, reports.drain()))):
                    return False
            return True
        return False

    async def _command(self, command: Question[A]) -> A:
        if not (merge := merging.MERGES[command.name]):
            raise SagalabError(
                f"{self._type} has several partitions, each with positions of its own: "
                "give --partition; `sagalab checkpoint show` lists them"
            )
        if self._layout.is_changing and merge is not merging.in_first:
            raise SagalabError(f"{self._type} is being repartitioned; wait until that is done")
        return await Partitions(self._layout.counts, self.ask_one).answer(command)

    async def status(self) -> HolderStatus:
        numbers, nodes = self._layout.numbers, []
        merged = await Partitions(self._layout.counts, self._status_of).answer(reports.status())
        for peer in self._peers.everyone():
            if duty := peer.duties.get(self._type):
                held = [n for n in numbers if str(Partition(self._type, n)) in peer.held]
                role = "holder" if held else duty.role
                nodes.append(peer.describe(self._type) | {"role": role, "partitions": held})
        return merged | {"nodes": validated(list[NodeReport], nodes)}

    async def _status_of(self, number: int, question: Question[HolderStatus]) -> HolderStatus:
        """If it has no holder, this node's own store tells how far it has got at least."""
        with suppress(NoAnswer):
            return await self.ask_one(number, question, _STATUS_S_MAX)
        if not (store := self._layout.stores.get(number)):
            raise PartitionOutOfReach(f"the partitions of {self._type} are being set up")
        stored = await asyncio.to_thread(queries.run, store.path, queries.progress())
        log = await self._broker.js.stream_info(self._broker.names.log(self._type, number).stream)
        last = log.state.last_seq
        lag = max(0, last - stored["checkpoint"])
        return validated(
            HolderStatus, {**stored, "driving": False, "nodes": [], "last": last, "lag": lag}
        )
