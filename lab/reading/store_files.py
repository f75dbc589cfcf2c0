"""Queries a saga type through the stores in a directory, which works while its nodes are down."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from ...coordinator.storage import queries
from ...coordinator.storage.metadata import read_metadata
from ...coordinator.storage.queries.merging import Partitions
from ...coordinator.storage.schema import inspecting
from ...shared.database import reading
from ...shared.errors import SagalabError
from ...shared.host import monotonic
from ...shared.jetstream.rpc import NoAnswer, Repartitioning
from ...shared.partitions import Partition
from ...shared.questions import Question
from ..directory import LabDirectory

A = TypeVar("A")
B = TypeVar("B")

_CHANGE_S_MAX = 30.0
_AGAIN_S = 0.1


async def ask_store_files(
    directory: LabDirectory, saga_type: str, question: Question[A], *, waits: bool = True
) -> A:
    """In a lab that is up, this `waits` for a change in the number of partitions to end."""
    give_up_at = monotonic() + _CHANGE_S_MAX
    while True:
        try:
            return await _ask(directory, saga_type, question)
        except Repartitioning as error:
            if monotonic() > give_up_at or not (waits and directory.is_up):
                raise NoAnswer(f"{saga_type}: {error}") from None
        await asyncio.sleep(_AGAIN_S)


async def _ask(directory: LabDirectory, saga_type: str, question: Question[A]) -> A:
    counts = [1]

    async def ask_one(number: int, question: Question[B]) -> B:
        stores, are_checked = directory.stores(saga_type, number), False
        while stores:
            try:
                if counts != [1] and question.name != "progress" and not directory.manifest():
                    _refuse_followers(stores, Partition(saga_type, number))
                return await asyncio.to_thread(_query_best, stores, question, counts)
            except SagalabError:
                listed, stores = stores, [one for one in stores if _is_there(directory, one)]
                # The store that failed may have been finished just now, so it gets a second try.
                if stores == listed and are_checked:
                    raise
                are_checked = True
        if number and directory.is_up:
            raise Repartitioning  # Its node is about to create it.
        raise NoAnswer(f"{directory.path} has no store of {Partition(saga_type, number)}")

    question = question.given()
    number = question.arguments.pop("partition", None)
    if not directory.stores(saga_type, 1):
        try:
            return await ask_one(number or 0, question)
        except Repartitioning:
            pass  # It has partitions all the same, and what follows says which store is missing.
    counts = (await ask_one(0, queries.progress()))["counts"]
    if number is not None or counts == [1]:
        return await ask_one(number or 0, question)
    return await Partitions(counts, ask_one).answer(question)


def _is_there(directory: LabDirectory, store: Path) -> bool:
    """False if it has been deleted since it was listed, or if its node is still creating it."""
    try:
        with reading(store) as db:
            is_made = db.execute("SELECT 1 FROM sqlite_schema WHERE name = 'control'").fetchall()
        return bool(is_made) or not directory.is_up
    except SagalabError:
        return store.exists()


def _refuse_followers(stores: Sequence[Path], partition: Partition) -> None:
    """Only one node follows each partition. The others' copies stay behind."""
    for store in stores:
        with inspecting(store) as db:
            if (read_metadata(db).driver,) == db.execute("SELECT store_id FROM control").fetchone():
                return
    raise NoAnswer(
        f"another node has held {partition}, so the copy in {stores[0].parent} may be far behind: "
        "ask the running coordinators, with --nats-url"
    )


def _query_best(stores: Sequence[Path], question: Question[A], counts: list[int]) -> A:
    """Query the store that has applied the most, which is the lease holder's."""

    def reach(store: Path) -> tuple[int, int, int]:
        progress = queries.run(store, queries.progress())
        return progress["generation"], progress["entry"], progress["checkpoint"]

    best = max(stores, key=reach) if stores[1:] else stores[0]
    return queries.run(best, question, counts)
