"""How a question about a saga type is put to its partitions, and how their answers are merged.

Each question names one of these merges where it is declared.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeVar

from ....shared.errors import SagalabError
from ....shared.partitions import partition_of
from ....shared.questions import Question, validated
from ....shared.values import Json
from .answers import (
    Arrivals,
    Claim,
    HolderStatus,
    SagaPage,
    StepReport,
    StoredSaga,
    StoreProgress,
    Summary,
    TypeClaims,
)

A = TypeVar("A")

Merge = Callable[["Partitions", Question[Any]], Awaitable[Any]]
# By the question's name. One that has none must be asked of a single partition.
MERGES: dict[str, Merge | None] = {}


def owner_of(saga_id: str, count: int) -> int:
    """A record that is parked alone is "@POSITION", or in a later partition "@NUMBER.POSITION"."""
    if not saga_id.startswith("@"):
        return partition_of(saga_id, count)
    number, dot, _ = saga_id[1:].partition(".")
    return int(number) if dot and number.isdecimal() else 0


class Partitions(NamedTuple):
    """Those of one saga type, whether they are reached through their files or their holders."""

    # Every count that the type has had.
    counts: Sequence[int]
    ask: Callable[[int, Question[Any]], Awaitable[Any]]

    async def answer(self, question: Question[A]) -> A:
        if not (merge := MERGES[question.name]):
            raise SagalabError(f"the question {question.name!r} needs a partition")
        return validated(question.answer_type, await merge(self, question))

    def by_owner(self, saga_ids: Iterable[str]) -> dict[int, list[str]]:
        groups = defaultdict(list)
        for saga_id in saga_ids:
            groups[min(owner_of(saga_id, self.counts[-1]), max(self.counts) - 1)].append(saga_id)
        return groups

    def split(self, question: Question[A]) -> dict[int, Question[A]]:
        """A question that names sagas goes only to their partitions."""
        if "id" in question.arguments:
            return dict.fromkeys(self.by_owner([question.arguments["id"]]), question)
        for key in ("ids", "sagas"):
            if named := question.arguments.get(key):
                return {n: question.given(**{key: ids}) for n, ids in self.by_owner(named).items()}
        return dict.fromkeys(range(max(self.counts)), question)

    async def ask_each(self, questions: Mapping[int, Question[A]]) -> list[A]:
        """Every answer, or else the first failure, once no question is left running."""
        asked = map(self.ask, questions, questions.values())
        answers: list[Any] = await asyncio.gather(*asked, return_exceptions=True)
        for answer in answers:
            if isinstance(answer, BaseException):
                raise answer
        return answers

    async def ask_all(self, question: Question[A]) -> list[A]:
        return await self.ask_each(self.split(question))


def _added(first: Any, second: Any) -> Any:
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, bool):
        return first or second
    if isinstance(first, dict):
        return {key: _added(first.get(key), second.get(key)) for key in first | second}
    return first + second if isinstance(first, int | list) else first


def _sum(answers: Sequence[A]) -> A:
    return reduce(_added, answers)


async def summed(partitions: Partitions, question: Question[A]) -> A:
    """Counts are added, flags hold if any does, and lists and tables are joined."""
    return _sum(await partitions.ask_all(question))


async def earliest(partitions: Partitions, question: Question[float | None]) -> float | None:
    return min(filter(None, await partitions.ask_all(question)), default=None)


async def in_time_order(partitions: Partitions, question: Question[list[Json]]) -> list[Json]:
    answers = await partitions.ask_all(question)
    rows = [row | {"partition": number} for number, its in enumerate(answers) for row in its]
    return sorted(rows, key=lambda row: row["time"])


async def saga(partitions: Partitions, question: Question[StoredSaga | None]) -> StoredSaga | None:
    (number,), found = partitions.split(question), await summed(partitions, question)
    return found and found | {"partition": number}


def from_the_top(question: Question[SagaPage]) -> tuple[Question[SagaPage], slice]:
    """What to ask of each of several lists, and which of their merged rows are the page."""
    limit, offset = question.arguments.get("limit", -1), question.arguments.get("offset", 0)
    end = offset + limit if limit >= 0 else None
    return question.given(limit=-1 if end is None else end, offset=0), slice(offset, end)


async def sagas(partitions: Partitions, question: Question[SagaPage]) -> SagaPage:
    question, wanted = from_the_top(question)
    merged = await summed(partitions, question)
    rows = sorted(merged["sagas"], key=lambda row: (-row["started"], row["id"]))
    return merged | {"sagas": rows[wanted]}


async def summary(partitions: Partitions, question: Question[Summary]) -> Summary:
    answers = await partitions.ask_all(question)
    oldest = min(filter(None, (one["oldest_open"] for one in answers)), default=None)
    return _sum(answers) | {"oldest_open": oldest}


async def progress(partitions: Partitions, question: Question[StoreProgress]) -> Json:
    return _progress_of(await partitions.ask_all(question), partitions.counts)


async def status(partitions: Partitions, question: Question[HolderStatus]) -> Json:
    parts = await partitions.ask_all(question)
    holders = sorted({part["holder"] or "" for part in parts})
    problems = [f"partition {n}: {p['problem']}" for n, p in enumerate(parts) if p["problem"]]
    merged = _progress_of(parts, partitions.counts)
    return merged | {
        "holder": ", ".join(holders) if all(holders) else None,
        "driving": all(part["driving"] for part in parts) and not merged["repartitioning"],
        "problem": "; ".join(problems) or None,
    }


def _progress_of(answers: Sequence[StoreProgress | HolderStatus], counts: Sequence[int]) -> Json:
    """Positions are summed, so the checkpoint is the number of records that have been handled."""
    parts: list[Json] = [
        {**one, "partition": number, "retired": number >= counts[-1]}
        | {"stall": one["stall"] and one["stall"] | {"partition": number}}
        for number, one in enumerate(answers)
    ]
    return {
        **_sum(answers),
        "checkpoint_time": max(one["checkpoint_time"] for one in answers),
        "version": max(one["version"] for one in answers),
        "stall": next((one["stall"] for one in parts if one["stall"]), None),
        "counts": [*counts],
        "repartitioning": len(counts) > 1
        and any(one["counts"] != counts or one["repartitioning"] for one in answers),
        "partitions": parts,
    }


async def claims(partitions: Partitions, question: Question[TypeClaims]) -> TypeClaims:
    answers = await partitions.ask_all(question)
    plans: list[dict[str, StepReport]] = []
    found: dict[str, Claim] = {}
    for answer in answers:
        for claim in answer["sagas"].values():
            if "plan" in claim:
                claim["plan"] += len(plans)
        found |= answer["sagas"]
        plans += answer["plans"]
    others = _sum([answer | {"sagas": {}} for answer in answers])
    return others | {"sagas": found, "steps": answers[0]["steps"]}


async def arrivals(partitions: Partitions, question: Question[Arrivals]) -> Arrivals:
    """The positions are each partition's own, and the live path is partition 0's."""
    answers = await partitions.ask_all(question)
    events = [event for answer in answers for event in answer["events"]]
    return answers[0] | {"events": events, "partitions": [one | {"events": []} for one in answers]}


async def by_message(partitions: Partitions, question: Question[list[A]]) -> list[A]:
    """For a question that is answered with an item for each of its `messages`."""
    messages = question.arguments["messages"]
    owners = [partition_of(message["subject"], partitions.counts[-1]) for message in messages]
    shares = defaultdict(list)
    for owner, message in zip(owners, messages, strict=True):
        shares[owner].append(message)
    asked = {number: question.given(messages=share) for number, share in shares.items()}
    answers = dict(zip(asked, map(iter, await partitions.ask_each(asked)), strict=True))
    return [next(answers[owner]) for owner in owners]


async def in_first(partitions: Partitions, question: Question[A]) -> A:
    """For a command that partition 0 carries out for the whole type."""
    return (await partitions.ask_each({0: question}))[0]


async def in_each(partitions: Partitions, question: Question[A]) -> A:
    """For a command that each partition carries out by itself."""

    async def ask(number: int, its: Question[A]) -> object:
        try:
            return await partitions.ask(number, its)
        except SagalabError as error:
            if len(partitions.split(question)) == 1:
                raise
            raise type(error)(f"partition {number}: {error}; the others may have done it") from None

    return await summed(partitions._replace(ask=ask), question)


async def trim(partitions: Partitions, question: Question[Json]) -> Json:
    return await in_each(partitions, question) | {"first": None}  # Each log has its own.
