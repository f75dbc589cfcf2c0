"""Pages that stand alone: one file, no script, nothing to fetch."""

from collections.abc import Sequence
from contextlib import suppress

from ...shared.values import Json
from ..operations.folding import folded
from ..operations.timeline import Timeline, load_timeline
from ..operations.trace import Order
from ..operations.view import LabView, NoSuchSaga
from ..operations.wording import saga_name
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


def saga_report(*timelines: Timeline, unfolded: bool = False, order: Order = Order.CAUSE) -> str:
    """One saga, followed by those of its relatives that are given."""
    saga = timelines[0].saga
    return _report(saga_name(saga), timelines, unfolded=unfolded, order=order)


def _report(title: str, timelines: Sequence[Timeline], **values: object) -> str:
    anchors = {(t.saga["type"], t.saga["id"]): f"#s{n}" for n, t in enumerate(timelines, 1)}
    return render(
        "report", title=title, timelines=timelines, link=lambda *saga: anchors.get(saga), **values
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
                timelines.append(folded(await load_timeline(view, saga_id, saga_type)))
    values = {"scenario": scenario, "results": results, "run": run, "unfolded": False}
    return _report(scenario.name, timelines, **values)
