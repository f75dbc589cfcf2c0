"""Pages that stand alone: one file, no script, nothing to fetch."""

from contextlib import suppress

from ...shared.values import Json
from ..operations.timeline import Timeline, load_timeline
from ..operations.view import LabView, NoSuchSaga
from ..runs.scenario import Scenario
from .rendering import render

STORIES_MAX = 8
_TELLING: tuple[Json, ...] = (
    {"parked": True},
    {"escalated": True},
    {"status": "open"},
    {"late": True},
    {"duplicate": True},
    {"status": "cancelled"},
    {},
)


def saga_report(timeline: Timeline) -> str:
    return render(
        "report", title=f"{timeline.saga['type']} {timeline.saga['id']}", timelines=[timeline]
    )


async def run_report(view: LabView, scenario: Scenario, results: dict[str, Json], run: Json) -> str:
    """A report with the most eventful sagas.

    `view` and `run` belong to one of the runs in `results`.
    """
    chosen: dict[str, str | None] = {}
    for filters in _TELLING:
        found = await view.sagas(limit=2, **filters)
        chosen |= {saga["id"]: saga["type"] for saga in found["sagas"]}
    violators = [violation["saga"] for violation in run["audit"]["violations"]]
    timelines = []
    for saga_id in [*dict.fromkeys([*filter(None, violators), *chosen])][:STORIES_MAX]:
        for saga_type in [chosen[saga_id]] if saga_id in chosen else view.saga_types:
            # A missing saga may be the violation itself.
            with suppress(NoSuchSaga):
                timelines.append(await load_timeline(view, saga_id, saga_type))
    values = {"scenario": scenario, "results": results, "run": run, "timelines": timelines}
    return render("report", title=scenario.name, **values)
