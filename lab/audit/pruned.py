"""What a prune must leave behind, and what it must not."""

from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import suppress
from datetime import timedelta
from functools import partial
from itertools import chain

from ...coordinator.journal.stream import Assembler, Journal, JournalDamaged
from ...coordinator.replay.checker import Checker
from ...coordinator.replay.driver import whole_histories
from ...coordinator.replay.report import Difference
from ...coordinator.replay.rows import Row
from ...coordinator.storage import queries
from ...coordinator.storage.history import Handled
from ...shared.errors import SagalabError
from ...shared.jetstream.broker import OUTAGE
from ...shared.partitions import Partition
from ..reading.view import LabView

_OLDER_THAN_ANY = timedelta(days=3650)


async def left_in_journals(view: LabView) -> list[tuple[str, str]]:
    """Each pruned saga of which a journal still has a record. The lab must be up, and idle."""
    left = []
    for saga_type in view.saga_types:
        with suppress(SagalabError, *OUTAGE):  # A change of partitions may still be under way.
            left += [one async for one in _left_of(view, saga_type)]
    return sorted(set(left))


async def _left_of(view: LabView, saga_type: str) -> AsyncIterator[tuple[str, str]]:
    pruned = set()
    for one in (await view.ask_saga(saga_type, queries.sagas(status="settled")))["sagas"]:
        saga = await view.ask_saga(saga_type, queries.saga(id=one["id"]))
        if saga and all(row["note"] == "pruned" for row in saga["history"]):
            pruned.add(one["id"])
    if not pruned:
        return
    # This prunes nothing more, but finishes a sweep that a fault has cut short.
    await view.client.checkpoints(saga_type).prune(_OLDER_THAN_ANY, reason="the run's checks")
    for number in range(max((await view.ask_saga(saga_type, queries.progress()))["counts"])):
        journal = Journal(view.client.broker, Partition(saga_type, number))
        async for saga_id in _sagas_in(journal):
            if saga_id in pruned:
                yield saga_id, journal.channel.stream


async def _sagas_in(journal: Journal) -> AsyncIterator[str]:
    extent, assembler = await journal.extent(), Assembler()
    for sequence in range(max(extent.first_seq, 1), extent.last_seq + 1):
        with suppress(JournalDamaged):  # A trim may have cut an entry of several parts.
            message = await journal.message(sequence)
            entry = assembler.add(sequence, message) if message else None
            for name, *arguments in entry.changes if entry else ():
                for handled in arguments[0] if name == "append_history" else ():
                    yield Handled._make(handled).saga


def replayed_otherwise(
    view: LabView, saga_type: str, partitions: int, ids: Collection[str]
) -> Iterator[Difference]:
    """A reset may go back to any record that a prune has kept, and must then decide the same."""
    checker = Checker(view.saga_class(saga_type), ignore=("clock", "random"))
    stores = (view.directory.stores(saga_type, number) for number in range(partitions))
    for path in sorted(chain(*stores)):
        ask = partial(queries.run, path)
        for chunk in whole_histories(ask, ask(queries.history_totals())["generation"]):
            rows = [row for row in map(Row._make, chunk) if row.saga in ids]
            yield from checker.check(rows).differences
