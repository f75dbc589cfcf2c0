"""Plays a scenario on real processes, or simulated, as its spec says.

Each simulated run gets an operating-system process of its own. So several can use several cores,
one can be stopped at any time, and what an app keeps in its modules cannot reach the next run.
"""

import asyncio
import os
import pickle
import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...shared import SagalabError, Settings
from ...shared.privacy import write_private
from ...shared.values import Json
from ..directory import LabDirectory
from ..processes import SIMULATION
from ..processes.fork_server import fork
from ..processes.supervisor import watched_group
from ..scenarios.fresh_database import in_fresh_database, in_postgres
from ..scenarios.play import OnProgress, play
from ..scenarios.replayable import check_runs_start_empty
from ..scenarios.scenario import Scenario
from ..scenarios.spec import LabSpec, build_spec
from .differences import first_difference
from .errors import SimulationError
from .machine import SimulatedMachine
from .side_by_side import on_one_core
from .world import LIMIT_S, World

_OUTPUT_LINES_SHOWN = 20


class _Order(NamedTuple):
    """A spec holds an app's code, which cannot be pickled, so the process builds it again."""

    scenario: Scenario
    settings: Settings
    directory: Path
    # Where to write every message, if the run is to be compared with another.
    traffic: Path | None


async def play_spec(
    spec: LabSpec, directory: LabDirectory, on_progress: OnProgress | None = None
) -> Json:
    """A simulated run reports no progress, since to ask for it would change the run."""
    async with in_fresh_database(spec, directory) as spec:
        if not spec.is_simulated:
            return await play(spec, directory, on_progress)
        return await _play_apart(_Order(spec.scenario, spec.given, directory.path, None))


async def play_twice(spec: LabSpec, directory: LabDirectory) -> Json:
    """The result of a simulated run, with the first `difference` from a second one, or None.

    The second is in another directory and under another hash seed, and is not kept.
    """
    check_runs_start_empty(spec.settings, "--check")
    if in_postgres(spec):
        raise SagalabError(
            "--check compares every message, and each database gives its own identity to some: "
            "leave out --database-url"
        )
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        ours, theirs = scratch / "first", scratch / "second"
        first = _Order(spec.scenario, spec.given, directory.path, ours)
        result = await _play_apart(first)
        again = await _play_apart(first._replace(directory=scratch / "lab", traffic=theirs), 1)
        is_same = result["digest"] == again["digest"]
        return result | {"difference": None if is_same else first_difference(ours, theirs)}


def play_simulated(
    spec: LabSpec, directory: LabDirectory, tap: Callable[[bytes], object] | None = None
) -> Json:
    """In this process, which does nothing else meanwhile. `tap` gets every message."""
    machine = SimulatedMachine(World(spec.scenario.seed), directory)
    machine.server.traffic.tap = tap
    # `run_for` ends a hopeless wait, and with a result.
    result = machine.run(lambda: play(spec, directory, machine=machine), patience_s=LIMIT_S + 1)
    return result | {"simulated": True, "digest": machine.server.traffic.digest}


async def _play_apart(order: _Order, fork_server: int = 0) -> Json:
    environment = dict(os.environ)
    if fork_server:
        environment.pop("PYTHONHASHSEED", None)
    with tempfile.TemporaryDirectory() as name, watched_group() as group:
        post = Path(name)
        (post / "order").write_bytes(pickle.dumps(order))
        with (post / "output").open("w") as log:
            arguments = [SIMULATION, name]
            process = await fork(
                arguments, environment, None, log.fileno(), group, server=fork_server
            )
        if not process:
            raise SimulationError("cannot start a process for the simulation")
        try:
            with on_one_core(process.pid):
                code = await process.wait()
        except asyncio.CancelledError:
            with suppress(ProcessLookupError):
                process.send_signal(signal.SIGKILL)
            await process.wait()  # The caller may be about to delete the run's directory.
            raise
        output = (post / "output").read_text(errors="replace")
        if code:
            tail = "\n".join(output.splitlines()[-_OUTPUT_LINES_SHOWN:])
            raise SimulationError(f"the simulation ended with status {code}: {tail}")
        outcome: Json | str = pickle.loads((post / "outcome").read_bytes())
    if isinstance(outcome, str):
        raise SimulationError(outcome)
    if output:
        write_private(LabDirectory(order.directory).logs / "printed.log", output)
    return outcome


def carry_out(post: Path) -> None:
    """The other side of `_play_apart`. Only this user can write to `post`."""
    order: _Order = pickle.loads((post / "order").read_bytes())
    entries: list[bytes] = []
    outcome: Json | str
    try:
        spec = build_spec(order.scenario, order.settings, simulated=True)
        tap = entries.append if order.traffic else None
        outcome = play_simulated(spec, LabDirectory(order.directory), tap)
        outcome["cpu_seconds"] = round(time.process_time(), 2)
    except SagalabError as error:
        outcome = str(error)
    if order.traffic:
        order.traffic.write_bytes(pickle.dumps(entries))
    (post / "outcome").write_bytes(pickle.dumps(outcome))
