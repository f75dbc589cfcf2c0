"""The CPU time of simulated runs, through the commands that a user would give."""

import asyncio
import json
import subprocess
from collections.abc import Callable
from pathlib import Path
from statistics import median

from ...shared import SagalabError
from ...shared.values import Json
from ..processes import SAGALAB
from . import tenancies

_SEEDS = 9
_YEAR = f"""
app = "{tenancies.__name__}:app"
timing = {{ run_for = "400d" }}
start = [{{ type = "tenancy", count = 100 }}]
expect = {{ completed = 100, charges = 1200 }}
"""


async def measure_simulation(directory: Path, update: Callable[[str], object]) -> Json:
    async def simulate(words: str) -> Json:
        update(f"sagalab {words}")
        command = [*SAGALAB, *words.split(), "--simulate", "--json"]
        done = await asyncio.to_thread(subprocess.run, command, cwd=directory, capture_output=True)
        if not done.stdout:
            raise SagalabError(f"sagalab {words}: {done.stderr.decode().strip()}")
        return dict(json.loads(done.stdout))

    (directory / "year.toml").write_text(_YEAR, encoding="utf-8")
    seeds = [await simulate(f"chaos --seed {seed + 1} --purchases 50") for seed in range(_SEEDS)]
    year = await simulate("run year.toml")
    for seed in range(1, _SEEDS + 1):
        if (await simulate(f"chaos --seed {seed} --policy naive --save naive.toml"))["unmet"]:
            break
    shrunk = await simulate("shrink naive.toml --save small.toml --repeats 3")
    seeds_s = [seed["cpu_seconds"] for seed in seeds]
    is_right = not any(run["unmet"] for run in (*seeds, year)) and shrunk["failed"] == 3
    return {
        "chaos_seed_sagas": median(seed["sagas"]["started"] for seed in seeds),
        "chaos_seed_cpu_s": {
            "least": min(seeds_s),
            "median": median(seeds_s),
            "most": max(seeds_s),
        },
        "year_of_timers_cpu_s": year["cpu_seconds"],
        "shrink_cpu_s": shrunk["cpu_seconds"],
        "shrink": {key: shrunk[key] for key in ("before", "after", "runs", "failed", "played")},
        "audit": "pass" if is_right else "fail",
    }
