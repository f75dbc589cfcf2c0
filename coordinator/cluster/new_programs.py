"""Refuses a new program whose workflow function would park sagas that are open.

No model or version shows that a function has changed, and it may call any module. So a program is
known by a fingerprint of all its source, which the holder records in its store and in the lease.
Any other program is tried on the open workflows when it starts, and again when it takes over.

The program that last drove is never refused. Otherwise one saga whose function reads the clock
could keep every node from starting again, and with no holder nobody could even cancel that saga.
"""

import asyncio
import sqlite3
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from hashlib import blake2b
from queue import Empty, SimpleQueue
from typing import Any

from ...shared.errors import SagalabError, describe
from ...shared.host import this_host
from ...shared.jetstream.rpc import ask
from ...shared.process import Process
from ...shared.values import format_duration
from ...shared.wire.envelope import fingerprint
from ..core.saga import Saga, StateMismatch
from ..core.state import SagaState
from ..storage import changes
from ..storage.history import instance_of
from ..storage.metadata import read_metadata
from ..storage.queries.declaring import read
from ..storage.queries.open_workflows import open_functions
from ..storage.store import SagaStore
from ..workflows.open_function import check_function
from .lease import LeaseRecord

_ANSWER_S_MAX = 5.0

# Rows of the query `open_functions`.
Sample = Sequence[tuple[str, str, dict[str, str]]]


async def check_at_start(
    process: Process, saga: type[Saga], store: SagaStore, lease: LeaseRecord
) -> None:
    """A node with a store of its own may be far behind, so it asks for the holder's workflows."""
    if not saga.definition.is_workflow:
        return
    last = lease.program if lease.has_setup else store.metadata.program
    if _program(saga) == last or lease.setup.version > saga.definition.version:
        return  # Older code does not take over.
    sample = await _holders_sample(process, store) if lease.store not in (None, store.id) else None
    if sample is None:
        if not store.has_applied(lease.decided):
            return  # Its sagas have moved on, and a takeover checks them as they are then.
        sample = read(store.reader, open_functions())
    await asyncio.to_thread(_try, saga, sample, process.settings.dispatch_timeout)


def check(db: sqlite3.Connection, saga: type[Saga], timeout_s: float) -> list[changes.Change]:
    """For a takeover. Returns the change that records this program."""
    if not saga.definition.is_workflow or _program(saga) == read_metadata(db).program:
        return []
    _try(saga, read(db, open_functions()), timeout_s)
    return [changes.metadata(program=_program(saga))]


async def _holders_sample(process: Process, store: SagaStore) -> Sample | None:
    """None if no holder answers."""
    broker, partition = process.broker, store.partition
    subject = broker.names.ask_partition(*partition)
    with suppress(SagalabError):
        question = open_functions().given(partition=partition.number)
        return await ask(broker, subject, question, timeout_s=_ANSWER_S_MAX)
    return None


def _try(saga: type[Saga], sample: Sample, timeout_s: float) -> None:
    """The functions run on a thread that can be left behind, since one may never return."""
    outcomes: SimpleQueue[BaseException | None] = SimpleQueue()

    def run() -> None:
        try:
            for saga_id, instance, parts in sample:
                check_function(saga, saga_id, SagaState(instance_of(instance), parts))
                outcomes.put(None)
        except BaseException as error:  # The function may even call sys.exit().
            outcomes.put(error)

    this_host().start_thread("trial", run)
    for saga_id, _, _ in sample:
        whose = f"{saga.definition.type} {saga_id} is open, and its function"
        try:
            error = outcomes.get(timeout=timeout_s)
        except Empty:
            raise StateMismatch(
                f"{whose} does not return in this code "
                f"(dispatch_timeout is {format_duration(timeout_s)})"
            ) from None
        if isinstance(error, StateMismatch):
            raise error
        if error:
            raise StateMismatch(f"{whose} fails in this code: {describe(error)}") from error


def _program(saga: type[Saga]) -> str:
    source = this_host().deployment() or _source()
    return fingerprint({"class": f"{saga.__module__}:{saga.__qualname__}", "source": source})


@cache
def _source() -> str:
    """A hash of every loaded module outside the standard library, wherever it is installed.

    It is taken once, as the node starts, since a deploy may replace the files while it runs.
    """
    hashes = set()
    for name, module in sys.modules.copy().items():
        own: dict[str, Any] = getattr(module, "__dict__", {})
        file = own.get("__file__") or ""
        if file.endswith((".py", ".pyc")) and name.partition(".")[0] not in sys.stdlib_module_names:
            # A module that was made at run time has no file to read.
            with suppress(AttributeError, KeyError, OSError):
                hashes.add(blake2b(own["__loader__"].get_data(file)).digest())
    return blake2b(b"".join(sorted(hashes))).hexdigest()
