"""The live path: domain events that bypass the log, and so come in no order.

Each is stored as a "publication" before it is acknowledged, and handled from there.
"""

import logging
import sqlite3
from collections.abc import Sequence

from ...shared.errors import SagalabError, describe
from ...shared.jetstream.pull import Delivery
from ...shared.jetstream.work_queue import WorkQueue
from ...shared.values import as_unicode
from ..core.records import Record
from ..storage import changes
from .log_processor import LogProcessor
from .pipeline import CommitRefused

_OPEN = "FROM publications WHERE status != 'done' AND status = ?"
# These records have no position, so their times must tell them apart, and the broker's repeat. The
# last digits of the sequence take the place of the microseconds.
_DISTINCT_TIME_US = "time_us - time_us % 1000 + sequence % 1000"

log = logging.getLogger("sagalab.live")


class LivePath:
    def __init__(self, queue: WorkQueue, processor: LogProcessor, batch_size: int) -> None:
        self._queue = queue
        self._store = processor.pipeline.store
        self._processor = processor
        self._batch_size = batch_size

    async def step(self) -> bool:
        """Store what has arrived and handle what is pending. Returns whether there was any."""
        try:
            await self._receive()
            rows = self._store.reader.execute(
                f"SELECT NULL, {_DISTINCT_TIME_US}, message, id {_OPEN} ORDER BY id LIMIT ?",
                ("pending", self._batch_size),
            ).fetchall()
            if rows:
                await self._handle([Record(*row) for row in rows])
        except sqlite3.Error as error:
            await self._processor.stall_on_store(error)
            return False
        except CommitRefused:  # The journal shows that as a stall.
            return False
        return bool(rows)

    async def _receive(self) -> None:
        messages = self._queue.take(self._batch_size)
        await self._queue.ask()
        if messages:
            rows = [(*Delivery.of(m)[0:3:2], m.data.decode("latin-1")) for m in messages]
            await self._processor.pipeline.record([changes.add_publications(rows)])
            await self._queue.answer(messages)

    async def _handle(self, records: Sequence[Record]) -> None:
        processor, parking = self._processor, self._processor.parking
        result, failure_span = await processor.pipeline.decide(
            processor.handler_thread, records, parking.to_park
        )
        # An orphan that fails is no publication that could be marked, so its saga is parked.
        is_early = bool(result.failed and result.failed.record.arrived)
        if result.failed and parking.mark_for_parking(result, failure_span, always=is_early):
            result = result._replace(failed=None)

        done = [record.publication for record in records[: result.handled]]
        progress = [changes.mark_publications(done, "done", None), changes.metadata(took_live=True)]
        if result.failed and result.error:
            failed, error = [result.failed.record.publication], as_unicode(describe(result.error))
            progress.append(changes.mark_publications(failed, "failed", error))
            progress.append(changes.add_spans([failure_span] if failure_span else []))
        await processor.commit(result, progress)
        if result.failed and result.error:
            number, about = result.failed.record.publication, {"saga_id": result.failed.saga}
            log.error("publication %s failed: %s", number, describe(result.error), extra=about)


def failed_among(db: sqlite3.Connection, publications: Sequence[int] | None) -> list[int]:
    """The failed publications: those named, or all."""
    failed = [row[0] for row in db.execute(f"SELECT id {_OPEN}", ("failed",))]
    for number in set(publications or ()) - set(failed):
        raise SagalabError(f"publication {number} has not failed; see `sagalab live list`")
    return list(publications or failed)
