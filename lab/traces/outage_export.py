"""Sends a lab's outages to an OTLP collector, in the traces of the sagas that they struck.

A process cannot export its own crash, pause or partition, so the lab does it. It reads the traces
as `sagalab trace` does, and exports the spans that no other process has.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

from ...coordinator.storage import queries
from ...coordinator.storage.queries.answers import SagaAddress
from ...shared import SagalabError
from ...shared.faults.board import Firing
from ...shared.ids import random_hex
from ...shared.jetstream.broker import OUTAGE
from ...shared.tracing.spans import now_us
from ...shared.tracing.tracer import Tracer, export_is_wanted
from ..reading.view import LabView
from .cut_off_calls import CUT_OFF
from .outages import outage_span, outages_in
from .spans import TracedSpan
from .trace import NotTraced, load_trace, stored_spans

# Reading a trace takes some milliseconds, and thousands of sagas can be open during one outage.
SAGAS_MAX = 200
_POLL_S = 1.0
_LAST_PASS_S_MAX = 10.0
# A saga whose start was queued during an outage reaches the store later. This is the longest wait.
_QUEUED_S_MAX = 120.0

log = logging.getLogger("sagalab.lab")


@asynccontextmanager
async def exporting_outages(view: LabView) -> AsyncIterator[None]:
    """Export each outage once it has ended, and on leaving, those that have not."""
    if not (view.settings.trace and export_is_wanted("traces")):
        yield
        return
    with closing(Tracer("lab", enabled=True)) as tracer:
        export = _OutageExport(view, tracer)
        task = asyncio.create_task(export.run())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])
            try:
                async with asyncio.timeout(_LAST_PASS_S_MAX):
                    await export.catch_up(is_last=True)
            except (SagalabError, TimeoutError, *OUTAGE) as error:
                log.warning("some outages were not exported: %r", error)


class _OutageExport:
    def __init__(self, view: LabView, tracer: Tracer) -> None:
        self._view = view
        self._tracer = tracer
        # An earlier life of a persistent lab has exported its own outages.
        self._began_us = now_us()
        self._finished: set[tuple[int, int]] = set()
        # For each unfinished outage, the sagas whose traces have been read, and whether they had
        # settled by then.
        self._read: dict[tuple[int, int], dict[tuple[str, str], bool]] = {}
        self._exported: set[str] = set()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_POLL_S)
            with suppress(SagalabError, *OUTAGE):  # The next pass tries again.
                await self.catch_up()

    async def catch_up(self, *, is_last: bool = False) -> None:
        for key, firing in outages_in(self._view.firings()).items():
            is_over = firing.ended or is_last
            if is_over and key not in self._finished and firing.time_us >= self._began_us:
                await self._export(key, firing, is_last=is_last)

    async def _export(self, key: tuple[int, int], firing: Firing, *, is_last: bool) -> None:
        period = (firing.time_us / 1e6, (firing.ended_us or now_us()) / 1e6)
        found = await self._view.sagas(queries.sagas(open_during=period, limit=SAGAS_MAX))
        is_new, read = key not in self._read, self._read.setdefault(key, {})
        if is_new and not 0 < found["total"] <= SAGAS_MAX:
            own = outage_span(firing, "", random_hex(32), firing.time_us, round(period[1] * 1e6))
            self._tracer.export([own])
        for saga in found["sagas"]:
            # A saga is read again once it has settled, since it may by then have used a
            # participant that the outage struck.
            address = saga["type"], saga["id"]
            if read.get(address) != saga["archived"] or (is_last and not saga["archived"]):
                await self._export_from(saga, is_last=is_last)
                read[address] = saga["archived"]
        has_waited = now_us() / 1e6 > period[1] + _QUEUED_S_MAX
        if has_waited and all(saga["archived"] for saga in found["sagas"]):
            self._finished.add(key)
            del self._read[key]

    async def _export_from(self, saga: SagaAddress, *, is_last: bool) -> None:
        with suppress(NotTraced):
            trace = await load_trace(self._view, saga["id"], saga["type"])
            spans = [
                span
                for span in trace["spans"]
                if span["span_id"] not in self._exported
                and span["end"] * 1e6 >= self._began_us
                and _is_ours(span, is_last=is_last)
            ]
            self._exported |= {span["span_id"] for span in spans}
            self._tracer.export(stored_spans(spans))


def _is_ours(span: TracedSpan, *, is_last: bool) -> bool:
    """Whether it is complete, and no process of the lab exports it."""
    about = span["attributes"]
    if span["service"] == "lab" or about.get("fault.do") == "crash":
        return is_last or "fault.ended" in about
    return bool(about.get("saga.outcome") == CUT_OFF)
