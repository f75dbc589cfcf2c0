"""Lays out a saga's picture: its lanes, a column of labels, and the bands, all on one time axis.

Labels have a column of their own and are wrapped to it, so none is cut off or runs into another.
Lanes and bands grow narrower until the whole fits a page.
"""

import math
import re
import textwrap
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from ..histories.calls import began_at
from ..terminal.output import span_of
from ..traces.repeats import Folded, picture_rows
from ..traces.timeline import Timeline
from ..traces.timeline_entries import NOT_ASKED, NOTHING, Gap, State, TimelineEntry

# The room that a card has in a window of 1280 px.
PAGE = 1190
_AXIS, _LABELS, _BETWEEN_STEPS = 62, 290, 8
_LANE_MIN, _LANE_MAX, _BAND_MIN, _BAND_MAX = 84, 150, 26, 106
# In a narrower band the words run downwards.
_BAND_ACROSS_MIN = 90
_TOP, _ROW, _LINE = 20, 34, 14
# Generous widths of a character: in a label, in a remark, and in bold.
_LABEL_PX, _REMARK_PX, _BOLD_PX = 7.2, 6.4, 7.2
_PAUSE_S_MIN = 0.05
_WAIT_OFFSET = 16


class Heading(NamedTuple):
    x: float
    width: float
    lines: list[str]


class Band(NamedTuple):
    x: float
    y: float
    height: float
    state: State
    words: str
    # Empty if the words do not fit.
    lines: list[str]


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
    label: list[str]
    # Its first line begins with the entry's mark, if that needs saying.
    mark: str
    remark: list[str]
    path: str = ""

    @property
    def height(self) -> float:
        return max(_ROW, _LINE * (len(self.label) + len(self.remark)) + 6)


class Diagram:
    """Time runs down. Order is exact; distance grows with the logarithm of a pause."""

    def __init__(self, timeline: Timeline, unfolded: bool = False) -> None:
        lanes, steps = len(timeline.lanes), len(timeline.steps)
        room = PAGE - _AXIS - _LABELS - steps * _BETWEEN_STEPS
        self.band = _clamped((room - lanes * _LANE_MIN) // max(2 * steps, 1), _BAND_MIN, _BAND_MAX)
        lane = _clamped((room - 2 * steps * self.band) // lanes, _LANE_MIN, _LANE_MAX)
        self.is_across = self.band >= _BAND_ACROSS_MIN
        self.lanes = {name: _AXIS + (n + 0.5) * lane for n, name in enumerate(timeline.lanes)}
        self.labels_x = _AXIS + lanes * lane
        bands_x, step = self.labels_x + _LABELS + _BETWEEN_STEPS, 2 * self.band + _BETWEEN_STEPS
        self.steps = {name: bands_x + n * step for n, name in enumerate(timeline.steps)}
        self.width = bands_x + steps * step - _BETWEEN_STEPS

        titles = {group.keys[0]: group.title for group in timeline.groups if group.is_folded}
        self.headings = [_heading(name, x, lane) for name, x in self.lanes.items()] + [
            _heading(titles.get(name, name), x + self.band, step) for name, x in self.steps.items()
        ]
        self.heading_height = 14 + _LINE * max(len(one.lines) for one in self.headings)

        self.began = began_at(timeline.saga)
        self.folded = picture_rows(timeline.entries, unfolded)
        self._rows = self._place(self.folded)
        self.rows = list(self._rows.values())
        self.height = self.rows[-1].y + self.rows[-1].height + 8
        for row in self.rows:
            self._route(row)
        self.bands = [band for name in timeline.steps for band in self._bands(name)]
        self.stretches = [
            Stretch(self.steps[gap.step], *self._extent(gap.start, gap.end), gap)
            for gap in timeline.gaps
        ]

    def _place(self, folded: Folded[TimelineEntry]) -> dict[TimelineEntry, DiagramRow]:
        rows, y = {}, float(_TOP)
        for (earlier, _, _), (entry, _, omitted) in pairwise([folded.shown[0], *folded.shown]):
            pause_s = entry.time - earlier.time
            pause_s = pause_s if pause_s >= _PAUSE_S_MIN else 0
            if pause_s or omitted:
                y += round(min(18 + 14 * math.log10(1 + pause_s * 20), 56))
            mark = entry.mark.upper() if entry.mark and entry.mark != entry.label else ""
            label = _wrapped(entry.label, _LABELS - 12, _LABEL_PX)
            # Capitals are wider than what the width allows for.
            remark = _wrapped(f"{mark} {_remark(entry)}", _LABELS - 12 - 2 * len(mark), _REMARK_PX)
            x = self.lanes[entry.lane]
            rows[entry] = DiagramRow(entry, x, y, pause_s, omitted, label, mark, remark)
            y += rows[entry].height
        return rows

    def _route(self, row: DiagramRow) -> None:
        entry = row.entry
        if entry.sender not in self.lanes or entry.sender == entry.lane:
            return
        x = self.lanes[entry.sender]
        y = self._rows[entry.cause].y if entry.cause in self._rows else row.y - _ROW / 2
        side = 1 if row.x > x else -1
        points: list[tuple[float, float]] = [(x + 5 * side, y + 2)]
        if not entry.arrived:
            row.x = (x + row.x) / 2
        elif entry.wait and row.y - y > _ROW:
            beside = x + _WAIT_OFFSET * side
            points += [(beside, y + 12), (beside, row.y - _ROW / 2)]
        points.append((row.x - 9 * side, row.y - 1))
        row.path = "M" + "L".join(f"{x:g} {y:g}" for x, y in points)

    def _bands(self, step: str) -> list[Band]:
        bands = []
        entries, left = list(self._rows), self.steps[step]
        for x, first, changes in (
            (left, NOT_ASKED, {m: m.knew[step] for m in entries if step in m.knew}),
            (left + self.band, NOTHING, {m: m.truth[step] for m in entries if step in m.truth}),
        ):
            states = {entries[0]: first} | changes
            for start, end in zip(states, [*list(states)[1:], None], strict=True):
                (y, height), state = self._extent(start, end), states[start]
                words = state.words + ("" if state.is_timed else " by now")
                length, depth = (self.band, height) if self.is_across else (height, self.band)
                lines = _wrapped(words, length - 4, _BOLD_PX)
                is_broken = not self.is_across and " ".join(lines) != words
                fits = 12 * len(lines) + 2 <= depth and not is_broken
                bands.append(Band(x, y, height, state, words, lines if fits else []))
        return bands

    def _extent(self, start: TimelineEntry, end: TimelineEntry | None) -> tuple[float, float]:
        top = self._rows[start].y
        return top, (self._rows[end].y if end else self.height - 4) - top


def _clamped(value: int, least: int, most: int) -> int:
    return max(least, min(value, most))


def _heading(words: str, middle: float, width: float) -> Heading:
    return Heading(middle, width - 4, _wrapped(words, width - 4, _BOLD_PX))


def _wrapped(words: str, width: float, character_px: float) -> list[str]:
    """Text with capitals or other scripts is wider, and gets fewer characters to a line."""
    wide = len(re.findall(r"[A-Z@%mw]", words)) * 0.3 + len(re.findall(r"[^\0-\u2e7f]", words))
    character_px *= 1 + wide / max(len(words), 1) if wide > 2 else 1
    return textwrap.wrap(words.strip(), max(1, int(width / character_px)))


def _remark(entry: TimelineEntry) -> str:
    waited = None
    if wait := entry.wait:
        how = "held" if wait["attributes"]["fault.do"] == "hold" else "delayed"
        waited = f"{how} {span_of(wait['end'] - wait['start'])}"
    return ", ".join(filter(None, [entry.step, waited, entry.remark]))
