"""Places a saga's entries on one time axis, for the sequence diagram and the bands beside it."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from ..traces.repeats import Folded, picture_rows
from ..traces.timeline import COORDINATOR, Timeline
from ..traces.timeline_entries import NOT_ASKED, NOTHING, Gap, State, TimelineEntry

TOP, ROW = 80, 34
AXIS, MARGIN, LANE = 62, 132, 172
BAND, STEP = 106, 224
_PAUSE_S_MIN = 0.05
_WAIT_OFFSET = 22


class Band(NamedTuple):
    x: float
    y: float
    height: float
    state: State


class Stretch(NamedTuple):
    x: float
    y: float
    height: float
    gap: Gap


@dataclass
class DiagramRow:
    entry: TimelineEntry
    x: float
    y: float
    # The time since the row above, if it was long, and how many entries are omitted in between.
    pause_s: float
    omitted: int
    # 1 if the label stands to the right, -1 if to the left.
    side: int = 1
    path: str = ""
    # The label is raised if an arrow leaves on its side.
    is_raised: bool = False
    # Where the word for a delay or a hold goes.
    wait_at: tuple[float, float] | None = None


class Diagram:
    """Time runs down. Order is exact; distance grows with the logarithm of a pause."""

    def __init__(self, timeline: Timeline, unfolded: bool = False) -> None:
        self.lanes = {lane: AXIS + MARGIN + n * LANE for n, lane in enumerate(timeline.lanes)}
        self.width = max(self.lanes.values()) + MARGIN + 20
        self.steps = {step: AXIS + n * STEP for n, step in enumerate(timeline.steps)}
        self.titles = {group.keys[0]: group.title for group in timeline.groups if group.is_folded}
        self.bands_width = AXIS + len(self.steps) * STEP - (STEP - 2 * BAND) + 4
        self.began = min(timeline.entries[0].time, timeline.saga["history"][0]["time"])
        self.folded = picture_rows(timeline.entries, unfolded)
        self._rows = self._place(self.folded)
        self.rows = list(self._rows.values())
        self.height = self.rows[-1].y + ROW + 8
        for row in self.rows:
            self._route(row)
        self.bands = [band for step in timeline.steps for band in self._bands(step)]
        self.stretches = [
            Stretch(self.steps[gap.step], *self._extent(gap.start, gap.end), gap)
            for gap in timeline.gaps
        ]

    def _place(self, folded: Folded[TimelineEntry]) -> dict[TimelineEntry, DiagramRow]:
        rows, y = {}, float(TOP - ROW)
        for (earlier, _, _), (entry, _, omitted) in pairwise([folded.shown[0], *folded.shown]):
            pause_s = entry.time - earlier.time
            pause_s = pause_s if pause_s >= _PAUSE_S_MIN or omitted else 0
            y += ROW + (round(min(24 + 22 * math.log10(1 + pause_s * 20), 80)) if pause_s else 0)
            rows[entry] = DiagramRow(entry, self.lanes[entry.lane], y, pause_s, omitted)
        return rows

    def _route(self, row: DiagramRow) -> None:
        entry, middle = row.entry, self.lanes[COORDINATOR]
        row.side = -1 if row.x < middle else 1
        if entry.sender not in self.lanes or entry.sender == entry.lane:
            return
        x = self.lanes[entry.sender]
        y = self._rows[entry.cause].y if entry.cause in self._rows else row.y - ROW / 2
        row.side = side = 1 if row.x > x else -1
        if entry.cause and (cause := self._rows.get(entry.cause)):
            has_room = not (cause.path and (entry.cause.mark or entry.cause.remark))
            cause.is_raised |= has_room and cause.side == side
        points: list[tuple[float, float]] = [(x + 5 * side, y + 2)]
        if not entry.arrived:
            row.x = (x + row.x) / 2
        elif entry.wait and row.y - y > ROW:
            beside = x + _WAIT_OFFSET * side
            points += [(beside, y + 12), (beside, row.y - ROW / 2)]
            row.wait_at = (beside + 6 * side, y + 29)
        points.append((row.x - 9 * side, row.y - 1))
        row.path = "M" + "L".join(f"{x:g} {y:g}" for x, y in points)

    def _bands(self, step: str) -> list[Band]:
        bands = []
        entries = list(self._rows)
        for x, first, changes in (
            (self.steps[step], NOT_ASKED, {m: m.knew[step] for m in entries if step in m.knew}),
            (
                self.steps[step] + BAND,
                NOTHING,
                {m: m.truth[step] for m in entries if step in m.truth},
            ),
        ):
            states = {entries[0]: first} | changes
            for start, end in zip(states, [*list(states)[1:], None], strict=True):
                bands.append(Band(x, *self._extent(start, end), states[start]))
        return bands

    def _extent(self, start: TimelineEntry, end: TimelineEntry | None) -> tuple[float, float]:
        top = self._rows[start].y
        return top, (self._rows[end].y if end else self.height - 4) - top
