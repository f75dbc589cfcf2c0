"""Pages that stand alone: one file, no script, nothing to fetch."""

import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from ...coordinator.storage import queries
from ...shared import Settings
from ...shared.values import Json
from ..reading.view import LabView, ListedSaga, NoSuchSaga, open_view
from ..scenarios.scenario import Scenario
from ..traces.folding import folded
from ..traces.timeline import Timeline, load_timeline
from ..traces.trace import Order
from ..wording import saga_name
from .rendering import render

STORIES_MAX = 8
# Of those, at most this many come from a run that is only there for comparison.
COMPARED_MAX = 3
_TELLING: tuple[Json, ...] = (
    {"parked": True},
    {"escalated": True},
    {"status": "open"},
    {"late": True},
    {"duplicate": True},
    {"status": "cancelled"},
    {"status": "terminated"},
    {},
)


class Story(NamedTuple):
    """One saga's part of a report."""

    number: int
    # Which of several compared runs it is from, or else "".
    side: str
    timeline: Timeline
    # A family shares one trace, which is drawn once.
    has_waterfall: bool
    # The command that writes its page with nothing folded.
    command: str
    # Gives the address of another saga of the same run, if the report has it.
    link: Callable[[str, str], str | None]


def saga_report(*timelines: Timeline, unfolded: bool = False, order: Order = Order.CAUSE) -> str:
    """One saga, followed by those of its relatives that are given."""
    stories = _stories("", timelines, first=1)
    title = saga_name(timelines[0].saga)
    return render("report", title=title, stories=stories, unfolded=unfolded, order=order)


async def run_report(
    view: LabView, scenario: Scenario, results: Mapping[str, Json], run: Json
) -> str:
    """A report with the most eventful sagas.

    `view` and `run` belong to one of the runs in `results`. Of each other run, the report has the
    sagas that its audit names, and the same ones of `run` to compare them with.
    """
    judged = next((side for side, result in results.items() if result["dir"] == run["dir"]), "")
    stories: list[Story] = []
    for side, result in results.items():
        if side != judged and (violators := _violators(result)[:COMPARED_MAX]):
            async with open_view(Settings(dir=Path(result["dir"]))) as other:
                timelines = await _load(other, dict.fromkeys(violators))
            stories += _stories(side, timelines, len(stories) + 1, result["dir"])
    chosen: dict[str, str | None] = dict.fromkeys(_violators(run))
    chosen |= {story.timeline.saga["id"]: None for story in stories}
    # The types take turns, or else a parent would be crowded out by its many younger children.
    candidates = [await _most_telling(view, saga_type) for saga_type in view.saga_types]
    chosen |= {s["id"]: s["type"] for turn in zip_longest(*candidates) for s in turn if s}
    timelines = await _load(view, dict(list(chosen.items())[: STORIES_MAX - len(stories)]))
    stories += _stories(judged, timelines, len(stories) + 1, run["dir"] if judged else "")
    values = {"scenario": scenario, "results": results, "run": run, "judged": judged}
    return render(
        "report", title=scenario.name, stories=stories, unfolded=False, order=Order.CAUSE, **values
    )


async def _most_telling(view: LabView, saga_type: str) -> list[ListedSaga]:
    found: dict[str, ListedSaga] = {}
    for filters in _TELLING:
        listing = await view.sagas(queries.sagas(limit=2, **filters), saga_type)
        found |= {saga["id"]: saga for saga in listing["sagas"]}
    return [*found.values()]


def _violators(result: Json) -> list[str]:
    named: Iterable[str | None] = (found["saga"] for found in result["audit"]["violations"])
    return [*dict.fromkeys(filter(None, named))]


async def _load(view: LabView, types_by_id: Mapping[str, str | None]) -> list[Timeline]:
    timelines = []
    for saga_id, known_type in types_by_id.items():
        for saga_type in [known_type] if known_type else view.saga_types:
            # A missing saga may be the violation itself.
            with suppress(NoSuchSaga):
                timelines.append(folded(await load_timeline(view, saga_id, saga_type)))
    return timelines


def _stories(
    side: str, timelines: Sequence[Timeline], first: int, directory: str = ""
) -> list[Story]:
    numbered = dict(enumerate(timelines, first))
    anchors = {(t.saga["type"], t.saga["id"]): f"#s{n}" for n, t in numbered.items()}
    where = ["--dir", directory] if directory else []
    stories, traces = [], set[str]()
    for number, timeline in numbered.items():
        trace_id = timeline.trace["trace_id"] if timeline.trace else f"none {number}"
        command = ["sagalab", "trace", timeline.saga["id"], *where, "--all", "--html", "FILE"]
        is_new = trace_id not in traces
        traces.add(trace_id)
        stories.append(
            Story(number, side, timeline, is_new, shlex.join(command), lambda *s: anchors.get(s))
        )
    return stories
