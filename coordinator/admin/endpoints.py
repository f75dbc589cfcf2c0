"""What the holder of a partition answers over NATS."""

import asyncio

from ...shared.errors import OutcomeUnknown, Unavailable
from ...shared.jetstream.broker import OUTAGE, broker_says
from ...shared.jetstream.rpc import Repartitioning
from ...shared.values import Json
from ..cluster.holder import Holder
from ..storage import queries
from ..storage.store import naming_errors
from . import repairs, repartition, reset  # noqa: F401  They declare the commands.
from .declaring import COMMANDS, REPORTS
from .whole_type import WholeType


async def answer(holder: Holder, name: str, arguments: Json) -> object:
    """A question without a `partition` is about the saga type as a whole."""
    with naming_errors(holder.store.path):
        return await _answer(holder, name, arguments)


async def _answer(holder: Holder, name: str, arguments: Json) -> object:
    number, counts = arguments.pop("partition", None), arguments.pop("counts", None)
    catalogue = next((one for one in (COMMANDS, REPORTS) if name in one), queries.QUERIES)
    question = catalogue.question(name, arguments)
    holder.layout.refresh()
    try:
        if number is None and holder.layout.is_partitioned:
            return await WholeType(holder).answer(question)
        if number is None and holder.store.partition.number:
            number = 0  # Partition 0 has forgotten the others, and its stall says so.
        if number not in (None, holder.store.partition.number):
            return await WholeType(holder).ask_one(number, question)
        if catalogue is not queries.QUERIES:
            if counts:
                queries.check_counts(holder.pipeline.setup, counts)
            return await catalogue[name](holder, **arguments)
    except OUTAGE as error:
        problem = f"{name}: {broker_says(error)}"
        # A repartitioning is safe to ask for again, and mostly fails in the checks before it.
        if catalogue is COMMANDS and name != "repartition" and not arguments.get("preview"):
            # The broker may have stored its entry, and failed only afterwards.
            raise OutcomeUnknown(f"{problem}, so it may or may not have been done") from None
        raise Unavailable(problem) from None
    try:
        counts = counts if number is not None else [1]
        found = await asyncio.to_thread(queries.run, holder.store.path, question, counts)
    except Repartitioning:
        if number is not None:
            raise
        return await WholeType(holder).answer(question)  # It has just begun.
    if name == "receipts" and (stall := holder.stall):
        found["stalled"] = dict.fromkeys(arguments["sagas"], stall.error)
    return found
