"""Which store may begin the journal of a partition that release 0.1.0 or 0.2.0 has run.

Those releases kept what they decided only in the holder's store. From a snapshot or a follower's
store, the log's later records would have to be decided again, and nothing can show that this code
decides them alike. So that takes an operator's word.
"""

from ...shared.process import Process
from ..core.definition import Definition
from ..processing.log_reader import stored_us
from ..storage.marks import UNJOURNALLED, Mark
from ..storage.store import SagaStore
from .scripts import UNKNOWN_DRIVER


def is_last_holders(store: SagaStore, decided: Mark, holders_store: str | None) -> bool:
    """By the old lease. A restored backup has the right id, and is not as far."""
    is_unjournalled = store.mark.term == UNJOURNALLED
    return is_unjournalled and store.id == holders_store and store.has_applied(decided)


async def doubt(
    process: Process, definition: Definition, store: SagaStore, decided: Mark
) -> str | None:
    """Why another store may lack decisions. None if the old holder can have made no others."""
    metadata, checkpoint, broker = store.metadata, store.checkpoint, process.broker
    log = broker.names.log(*store.partition).stream
    last = (await broker.js.stream_info(log)).state.last_seq
    ordered = process.settings.is_ordered(definition.type)
    ends_here = last == checkpoint.position and (
        not last or await stored_us(broker, log, last) == checkpoint.time_us
    )
    if last > checkpoint.position:
        lacked = f"what was decided on the log's last {last - checkpoint.position:,} records"
    elif not (ends_here and store.has_applied(decided)):
        lacked = "records that the log has lost"
    elif store.partition.number == 0 and definition.live_events(ordered=ordered):
        lacked = "live events"
    elif store.reader.execute("SELECT 1 FROM parked LIMIT 1").fetchall():
        lacked = "what became of its parked sagas"
    elif metadata.driver == UNKNOWN_DRIVER:
        lacked = "the holder's own decisions, since it is a follower's"
    else:
        return None
    return (
        "the earlier release kept no journal, and this store is not known to be its last "
        f"holder's: it may lack {lacked}"
    )
