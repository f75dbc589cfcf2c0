"""What any holder answers for a partitioned saga type as a whole, by asking its partitions.

So clients need to know nothing of partitions.
"""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ...shared.errors import SagalabError
from ...shared.jetstream.rpc import NoAnswer, ask
from ...shared.partitions import Partition, partition_of
from ...shared.values import Json
from ..cluster.holder import Holder
from ..cluster.peers import Peers
from ..cluster.repartitioning import LOOK_S
from ..storage import queries
from ..storage.queries.merging import added, ask_each, ask_partitions, by_owner, merge_progress

# Less than a caller waits for the status of the whole type.
_STATUS_S_MAX = 0.8
_QUERY_S_MAX = 30.0
_COMMAND_S_MAX = 600.0
_CHANGE_S_MAX = 10.0
# A client sends a message again if the checkpoint is past it and it has no verdict.
_PAST_EVERY_RECORD = 2**53


class WholeType:
    def __init__(self, holder: Holder, peers: Peers) -> None:
        self._broker = holder.process.broker
        self._layout = holder.layout
        self._type = holder.saga.definition.type
        self._peers = peers

    async def answer(self, question: str, arguments: Json) -> Any:
        if question == "status":
            return await self._status()
        if question in ("repartition", "resubmit"):
            return await self.ask_one(0, question, arguments)
        if question in ("skip", "reset", "rebase", "hand_over"):
            raise SagalabError(
                f"{self._type} has several partitions, each with positions of its own: "
                "give --partition; `sagalab checkpoint show` lists them"
            )
        if question in ("trim", "prune", "unpark", "skip_parked"):
            if self._layout.is_changing:
                raise SagalabError(f"{self._type} is being repartitioned; wait until that is done")
            return await self._command(question, arguments)
        give_up_at = time.monotonic() + _CHANGE_S_MAX
        while True:
            try:
                return await self._query(question, arguments)
            except SagalabError as error:
                awaits_holder = isinstance(error, NoAnswer) and self._layout.is_changing
                if not awaits_holder and str(error) != str(queries.Repartitioning()):
                    raise
                if time.monotonic() > give_up_at:
                    raise NoAnswer(str(error)) from None
            await asyncio.sleep(2 * LOOK_S)

    async def ask_one(
        self, number: int, question: str, arguments: Json, timeout_s: float = _COMMAND_S_MAX
    ) -> Any:
        if number not in self._layout.numbers:
            last = self._layout.numbers[-1]
            raise SagalabError(f"{self._type} has no partition {number}; the last is {last}")
        subject = self._broker.names.ask_partition(self._type, number)
        arguments = arguments | {"partition": number}
        try:
            return await ask(self._broker, subject, question, timeout_s=timeout_s, **arguments)
        except NoAnswer:
            raise NoAnswer(
                f"no coordinator answers for partition {number} of {self._type}"
            ) from None

    async def _query(self, question: str, arguments: Json) -> Any:
        counts = self._layout.counts

        async def ask_one(number: int, query: str, its: Json) -> Any:
            return await self.ask_one(number, query, its | {"counts": counts}, _QUERY_S_MAX)

        if question == "drain":
            return await self._has_handled_all(counts, None)
        if question == "rehearse":
            asked = _messages_by_owner(arguments["messages"], counts)
            answers = dict(
                zip(asked, map(iter, await ask_each(ask_one, question, asked)), strict=True)
            )
            owners = (partition_of(one["subject"], counts[-1]) for one in arguments["messages"])
            return [next(answers[owner]) for owner in owners]
        found = await ask_partitions(ask_one, counts, question, arguments)
        if question == "current" and not found:
            if not await self._has_handled_all(counts, [arguments["id"]]):
                raise NoAnswer(f"{self._type} has records that it has not handled yet")
            return await ask_partitions(ask_one, counts, question, arguments)
        if question == "receipts":
            found["checkpoint"] = 0
            is_missing = {*arguments["messages"]} - {*found["messages"], *found["parked"]}
            if is_missing and await self._has_handled_all(counts, arguments["sagas"]):
                found = await ask_partitions(ask_one, counts, question, arguments)
                found["checkpoint"] = _PAST_EVERY_RECORD
        return found

    async def _has_handled_all(self, counts: list[int], sagas: Iterable[str] | None) -> bool:
        """Whether each record that is stored by now for these sagas, or for any, has been handled.

        A record is forwarded once at most, so two rounds are enough: one over every log that it
        may have been sent to, and one over those that it then belongs in.
        """
        first = second = {*range(max(counts))}
        if sagas is not None:
            second = {*by_owner(sagas, counts)}
            first = {0, *(partition_of(saga, count) for saga in sagas for count in counts)}
        with suppress(SagalabError):
            for numbers in (first, second):
                asked = {number: {"counts": counts} for number in numbers}
                if not all(await ask_each(self._ask_briefly, "drain", asked)):
                    return False
            return True
        return False

    async def _ask_briefly(self, number: int, question: str, arguments: Json) -> Any:
        return await self.ask_one(number, question, arguments, _STATUS_S_MAX)

    async def _command(self, command: str, arguments: Json) -> Json:
        counts, asked = self._layout.counts, dict.fromkeys(self._layout.numbers, arguments)
        if "id" in arguments:
            asked = dict.fromkeys(by_owner([arguments["id"]], counts), arguments)
        elif arguments.get("ids"):
            asked = {n: {"ids": ids} for n, ids in by_owner(arguments["ids"], counts).items()}

        async def ask_one(number: int, command: str, its: Json) -> Any:
            try:
                return await self.ask_one(number, command, its)
            except SagalabError as error:
                if len(asked) == 1:
                    raise
                problem = f"partition {number}: {error}; the others may have done it"
                raise type(error)(problem) from None

        done: Json = {}
        for answer in await ask_each(ask_one, command, asked):
            done = added(done, answer)
        return done | {"first": None} if command == "trim" else done  # Each log has its own.

    async def _status(self) -> Json:
        counts, numbers = self._layout.counts, self._layout.numbers
        parts = await asyncio.gather(*map(self._status_of, numbers))
        holders = sorted({part["holder"] for part in parts if part["holder"]})
        problems = [f"partition {n}: {p['problem']}" for n, p in enumerate(parts) if p["problem"]]
        nodes = []
        for peer in self._peers.everyone():
            if duty := peer.duties.get(self._type):
                held = [n for n in numbers if str(Partition(self._type, n)) in peer.held]
                role = "holder" if held else duty.role
                nodes.append(peer.describe(self._type) | {"role": role, "partitions": held})
        merged = merge_progress(parts, counts)
        return merged | {
            "holder": ", ".join(holders) if all(part["holder"] for part in parts) else None,
            "driving": all(part["driving"] for part in parts) and not merged["repartitioning"],
            "problem": "; ".join(problems) or None,
            "nodes": nodes,
        }

    async def _status_of(self, number: int) -> Json:
        """If it has no holder, this node's own store tells how far it has got at least."""
        with suppress(NoAnswer):
            return dict(await self._ask_briefly(number, "status", {}))
        if not (store := self._layout.stores.get(number)):
            raise NoAnswer(f"the partitions of {self._type} are being set up")
        stored = await asyncio.to_thread(queries.run, store.path, "progress", {})
        log = await self._broker.js.stream_info(self._broker.names.log(self._type, number).stream)
        last = log.state.last_seq
        return {
            **stored,
            **{"holder": None, "driving": False, "problem": None, "nodes": []},
            **{"last": last, "lag": max(0, last - stored["checkpoint"])},
        }


def _messages_by_owner(messages: list[Json], counts: list[int]) -> dict[int, Json]:
    owners = by_owner({message["subject"] for message in messages}, counts)
    return {
        number: {"messages": [message for message in messages if message["subject"] in sagas]}
        for number, sagas in owners.items()
    }
