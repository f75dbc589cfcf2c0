"""The command that plays a random schedule of faults."""

import secrets
from pathlib import Path
from typing import Annotated

import typer

from ...shared import SagalabError, Settings
from ..runs.chaos import schedule
from ..runs.junit import write_junit
from ..runs.scenario import SAGAS_MAX, check_bounds
from ..runs.spec import build_spec
from ..terminal.output import Output
from .command import command
from .run import PANEL, check_writable, directory_for, draw_run, play_with_progress


@command("chaos", PANEL, engine=True)
async def chaos(
    settings: Settings,
    out: Output,
    seed: Annotated[int | None, typer.Option(min=0, help="By default, a new one.")] = None,
    purchases: Annotated[
        int, typer.Option(min=1, max=SAGAS_MAX // 2, help="A fifth as many transfers join them.")
    ] = 300,
    brokers: Annotated[int, typer.Option(help="1, or 3 for a cluster.")] = 1,
    save: Annotated[Path | None, typer.Option(help="Write the schedule, for `run`.")] = None,
    junit: Annotated[Path | None, typer.Option(help="Write the checks as JUnit XML.")] = None,
) -> bool:
    """Play a random schedule of faults, heal, wait for every saga to settle, and audit."""
    check_writable(save)
    check_writable(junit)
    check_bounds("--seed", seed)
    if brokers not in (1, 3):
        raise SagalabError(f"--brokers: give 1, or 3 for a cluster, not {brokers}")
    seed = secrets.randbelow(10**6) if seed is None else seed
    scenario = schedule(seed, purchases, brokers=brokers, own_broker=not settings.nats_url)
    scenario.policy = settings.policy
    spec = build_spec(scenario, settings)
    # Both come first, so that a run that has to be interrupted can be repeated too.
    if save:
        save.write_text(scenario.to_toml(), encoding="utf-8")
    out.say(f"Seed {scenario.seed}: {len(scenario.fault)} fault rules.")
    result = await play_with_progress(spec, directory_for(scenario.name, settings), out)
    kept = Path(result["dir"]) / f"{scenario.name}.toml"
    kept.write_text(scenario.to_toml(), encoding="utf-8")
    if junit:
        write_junit(junit, scenario, result)

    def draw() -> None:
        draw_run(out, scenario, {"": result}, result)
        out.say(f"To play it again: sagalab run {save or kept}")

    out.report(result | {"schedule": str(save or kept)}, draw)
    return not result["unmet"]
