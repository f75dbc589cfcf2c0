"""Plots a sweep: a panel for each measure, the first key along it, and a line for each value of
the second.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from ...shared.values import Json, format_amount
from ..sweeps.sweep import Sweep
from ..terminal.output import span_of
from .rendering import render

WIDTH, HEIGHT = 340, 200
LEFT, RIGHT, TOP, BOTTOM = 52, 330, 42, 160
# So that the first and the last point keep clear of the panel's sides.
_INSET = 24
_CHARACTER_WIDTH = 6.5
_LABEL_LENGTH_MAX = 14
_LEGEND_ROW = 20
_PANELS_IN_FILE = 4


class Measure(NamedTuple):
    key: str
    title: str
    in_words: Callable[[float], str]
    # The smallest step between two lines of the grid.
    least_step: float


def _count(number: float) -> str:
    return f"{number:,.0f}"


def _money(cents: float) -> str:
    return format_amount(round(cents)).removesuffix(".00")


_MONEY = Measure("most_at_risk_cents", "Most money at risk", _money, 1)
_MEASURES = (
    Measure("needlessly_cancelled", "Needlessly cancelled", _count, 1),
    Measure("settle_p99_s", "Time to settle, p99", span_of, 0.001),
    Measure("compensations", "Compensations", _count, 1),
    _MONEY,
    Measure("longest_unknown_s", "Longest unknown outcome", span_of, 0.001),
    Measure("completed", "Completed", _count, 1),
)


class Point(NamedTuple):
    x: float
    # None for a time to settle that the run did not show, because sagas were still open.
    y: float | None
    words: str
    # The run's place in the sweep, from 1, and its values.
    run: int
    label: str


class Line(NamedTuple):
    points: list[Point]

    @property
    def path(self) -> str:
        """SVG path data, with a gap at each point that has no value."""
        before = [None, *(point.y for point in self.points)]
        return "".join(
            f"{'M' if last is None else 'L'}{point.x} {point.y}"
            for last, point in zip(before, self.points, strict=False)
            if point.y is not None
        )


class Panel(NamedTuple):
    title: str
    grid: list[tuple[float, str]]
    lines: list[Line]


class Plot:
    def __init__(self, sweep: Sweep) -> None:
        along, *others = sweep.varying
        self.key = along.key
        self.legend = [f"{one.key}={_shortened(v.typed)}" for one in others for v in one.values]
        self._sweep = sweep
        gaps = len(along.values) - 1
        spacing = (RIGHT - LEFT - 2 * _INSET) / max(gaps, 1)
        # Values are evenly spaced in the order given, since they need not be numbers.
        first_x = LEFT + _INSET if gaps else (LEFT + RIGHT) / 2
        self._xs = [round(first_x + index * spacing, 1) for index in range(gaps + 1)]
        labels = [_shortened(value.typed) for value in along.values]
        every = math.ceil((max(map(len, labels)) + 1) * _CHARACTER_WIDTH / spacing)
        self.ticks = list(zip(self._xs, labels, strict=True))[::every]
        self.has_room_for_figures = len(self.legend) < 2 and spacing >= 40
        has_money = any(run["measures"][_MONEY.key] for run in sweep.runs)
        self.panels = [self._panel(one) for one in _MEASURES if has_money or one is not _MONEY]

    def _panel(self, measure: Measure) -> Panel:
        values = [run["measures"][measure.key] for run in self._sweep.runs]
        highest = max(value or 0 for value in values)
        step = _round_step(max(highest / 4, measure.least_step))
        steps = max(1, math.ceil(highest / step))

        def y_of(value: float) -> float:
            return round(BOTTOM - (BOTTOM - TOP) * value / (steps * step), 1)

        line_count = len(self.legend) or 1
        points = [
            Point(
                x=self._xs[index // line_count],
                y=None if value is None else y_of(value),
                words="open" if value is None else measure.in_words(value),
                run=index + 1,
                label=self._sweep.trials[index].label,
            )
            for index, value in enumerate(values)
        ]
        grid = [
            (y_of(n * step), measure.in_words(n * step) if n else "0") for n in range(steps + 1)
        ]
        return Panel(measure.title, grid, [Line(points[n::line_count]) for n in range(line_count)])


def _round_step(at_least: float) -> float:
    """The next of 1, 2, 5, 10, 20 and so on, at any scale."""
    scale = 10.0 ** math.floor(math.log10(at_least))
    return next(factor * scale for factor in (1, 2, 5, 10) if factor * scale >= at_least)


def _shortened(label: str) -> str:
    return label if len(label) <= _LABEL_LENGTH_MAX else f"{label[: _LABEL_LENGTH_MAX - 1]}…"


def template_values(sweep: Sweep) -> Json:
    frame = {"width": WIDTH, "height": HEIGHT, "left": LEFT, "right": RIGHT}
    return {"plot": Plot(sweep), "frame": frame | {"top": TOP, "bottom": BOTTOM}}


def sweep_svg(sweep: Sweep) -> str:
    """The first panels as one image that stands alone."""
    sizes = {"panel_count": _PANELS_IN_FILE, "legend_row": _LEGEND_ROW}
    return render("sweep_image", name=sweep.scenario.name, **template_values(sweep), **sizes)
