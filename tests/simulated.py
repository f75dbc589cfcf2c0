"""Runs a test that is marked `simulated`, and the lab that it starts, on virtual time.

TEST_SEED gives those tests another order of events, and TEST_SIMULATED=no real processes.
"""

import io
import os
import re
import sys
from contextlib import AsyncExitStack, chdir, redirect_stderr, redirect_stdout
from functools import partial, wraps
from unittest.mock import patch

import harness
import pytest

from sagalab.lab import cli
from sagalab.lab.directory import LabDirectory
from sagalab.lab.simulation.machine import SimulatedMachine
from sagalab.lab.simulation.world import World

IS_WANTED = os.environ.get("TEST_SIMULATED") != "no"
SEED = int(os.environ.get("TEST_SEED", 0))


class SimulatedLab(harness.Lab):
    async def cli(self, *arguments):
        """The command runs in the test's own simulated process."""
        arguments = ["sagalab", *map(str, arguments), "--dir", str(self.dir)]
        out, err, work = io.StringIO(), io.StringIO(), []

        def main(in_place_of_asyncio_run):
            with (
                patch.object(sys, "argv", arguments),
                patch.object(sys, "stdin", io.StringIO()),
                patch("asyncio.run", in_place_of_asyncio_run),
                pytest.raises(SystemExit) as ending,
            ):
                cli.main()
            return ending.value.code or 0

        def fail_with(error, coroutine):
            coroutine.close()
            raise error

        with redirect_stdout(out), redirect_stderr(err):
            code = main(work.append)
            try:
                if work and await work[0] is False:
                    code = 1
            except Exception as error:
                code = main(partial(fail_with, error))
        errors = re.sub(r"^This run was simulated.*\n", "", err.getvalue())
        return harness.Ran(code, out.getvalue(), errors)


def in_a_world(test):
    @wraps(test)
    async def run(*, lab, **fixtures):
        machine = SimulatedMachine(World(SEED), LabDirectory(lab.root / "lab-1"))

        async def main():
            async with AsyncExitStack() as stack:
                starter = harness.LabStarter(lab.root, stack, machine, SimulatedLab)
                await test(lab=starter, **fixtures)

        with chdir(lab.root):  # Where the commands of a real lab run.
            machine.run(main, name="the test")

    return run


def pytest_collection_modifyitems(items):
    for item in items:
        if IS_WANTED and item.get_closest_marker("simulated"):
            item.obj = in_a_world(item.obj)
