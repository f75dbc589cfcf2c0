"""A sweep as one page that stands alone: its plot, its table, and typical sagas of each run."""

from collections.abc import Sequence
from pathlib import Path

from ...shared import Settings
from ...shared.values import Json
from ..reading.view import open_view
from ..sweeps.sweep import Sweep
from ..terminal.sweep import HEADINGS, figures, footnotes
from ..traces.folding import folded
from ..traces.timeline import load_timeline
from .rendering import render
from .sweep_plot import template_values


async def sweep_report(sweep: Sweep, remarks: Sequence[str]) -> str:
    runs = [
        {
            "trial": trial,
            "result": result,
            "figures": figures(result["measures"], sweep.runs),
            "stories": await _stories(number, result),
        }
        for number, (trial, result) in enumerate(zip(sweep.trials, sweep.runs, strict=True), 1)
    ]
    return render(
        "sweep",
        scenario=sweep.scenario,
        keys=[variation.key for variation in sweep.varying],
        seeds=sorted({result["seed"] for result in sweep.runs}),
        headings=[f"#{heading.capitalize()}" for heading in HEADINGS],
        footnotes=footnotes(sweep.runs),
        remarks=remarks,
        runs=runs,
        **template_values(sweep),
    )


async def _stories(number: int, result: Json) -> list[Json]:
    """The typical saga and, unless that was needlessly cancelled itself, one that was."""
    typical, needless = (result["measures"][key] for key in ("typical", "typical_needless"))
    chosen = {"typical": typical, "needlessly cancelled": needless != typical and needless}
    async with open_view(Settings(dir=Path(result["dir"]))) as view:
        return [
            {
                "why": why,
                "anchor": f"run-{number}-{why.split()[0]}",
                "timeline": folded(await load_timeline(view, saga["id"], saga["type"])),
            }
            for why, saga in chosen.items()
            if saga
        ]
