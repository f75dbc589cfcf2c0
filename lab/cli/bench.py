"""The benchmark's command."""

import gc
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

import typer

from ...shared import SagalabError, Settings
from ...shared.values import Json
from ..bench import blocking_purchase
from ..scenarios.launch import launch
from ..scenarios.scenario import SAGAS_MAX, Scenario
from ..scenarios.spec import build_spec
from ..terminal.output import Output, table, text
from .command import command, seconds
from .run import PANEL, SyncEachWrite, directory_for


@command("bench", PANEL, engine=True)
async def bench(
    settings: Settings,
    out: Output,
    sagas: Annotated[int, typer.Option(min=1, max=SAGAS_MAX)] = 10_000,
    in_flight: Annotated[int, typer.Option(min=1, max=100_000)] = 600,
    measure: Literal[
        "throughput",
        "restart",
        "takeover",
        "idle",
        "steps",
        "shapes",
        "waiting",
        "timers",
        "rounds",
        "payouts",
        "simulation",
        "follower",
        "snapshot",
        "labels",
        "retention",
    ] = "throughput",
    brokers: Annotated[int, typer.Option(help="1, or 3 for a cluster.")] = 1,
    stores: Literal["shared", "separate"] = "shared",
    coordinators: Annotated[int, typer.Option(min=1, help="See also --partitions.")] = 1,
    handler_time: Annotated[str | None, typer.Option(help="How long each handler blocks.")] = None,
    sync_each_write: SyncEachWrite = None,
) -> bool:
    """Measure the real processes, or the simulation. docs/performance.md has the method.

    The purchase is a traced workflow; --policy careful makes it a StepSaga.
    """
    from ..bench import growth as bench_growth
    from ..bench import journal as bench_journal
    from ..bench import payouts as bench_payouts
    from ..bench import rounds as bench_rounds
    from ..bench import shapes as bench_shapes
    from ..bench import timers as bench_timers
    from ..bench import workflows as bench_workflows
    from ..bench.purchases import MEASURES, wait_until_spread
    from ..bench.simulation import measure_simulation

    if measure == "simulation":
        with TemporaryDirectory() as scratch, out.progress("simulating") as update:
            figures = await measure_simulation(Path(scratch), update)
        return _report(out, figures)
    if blocks_s := seconds("--handler-time", handler_time):
        if "policy" in settings.model_fields_set:
            raise SagalabError(
                "--handler-time has a purchase saga of its own, so it takes no --policy"
            )
        os.environ[blocking_purchase.VARIABLE] = str(blocks_s)
        policy = f"{blocking_purchase.__name__}:BlockingPurchase"
        settings = settings.model_copy(update={"policy": policy})
    coordinators = max(coordinators, 2 if measure in ("takeover", "follower") else 1)
    stores = "separate" if measure == "follower" else stores
    scenario = Scenario.parse(
        {
            "purchases": {"count": 0},
            "policy": "workflow",
            # A purchase that queues behind thousands of others is not meant to time out, and those
            # that `restart` leaves open are not meant to be sent again.
            "timing": {"timeout": "1h", "remind_after": "1h"},
            "processes": {"coordinators": coordinators, "brokers": brokers, "stores": stores},
        }
    )
    with_own_app = {
        "steps": bench_workflows,
        "waiting": bench_workflows,
        "shapes": bench_shapes,
        "timers": bench_timers,
        "rounds": bench_rounds,
        "payouts": bench_payouts,
    }
    if module := with_own_app.get(measure):
        scenario.app = f"{module.__name__}:app"
    scenario.choose_syncing(sync_each_write)
    spec = build_spec(scenario, settings, persistent=measure == "idle")
    gc.freeze()
    with out.progress("starting the broker and the processes") as update:
        async with launch(spec, directory_for("bench", settings)) as lab:
            await wait_until_spread(lab)
            of_purchases = MEASURES | bench_journal.MEASURES | bench_growth.MEASURES
            run = getattr(module, measure) if module else of_purchases[measure]
            figures = await run(lab, sagas, in_flight, update)
    system = "sagalab" if settings.trace else "sagalab-no-trace"
    figures = {"system": system, "policy": lab.settings.policy, **figures}
    manifest = lab.view.manifest
    figures["syncs_each_write"] = manifest and manifest.syncs_each_write
    return _report(out, figures)


def _report(out: Output, figures: Json) -> bool:
    rows = [(text(name, "dim"), value) for name, value in figures.items()]
    out.report(figures, lambda: out.show(table(("", ""), rows)))
    return bool(figures.get("audit", "pass") == "pass")
