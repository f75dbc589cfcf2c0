"""Runs the `sagalab` command in a process that is forked from one which has already imported it.

The imports take a second, which is longer than most commands, and the tests run hundreds of them.
"""

import asyncio
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["sagalab.lab.cli"])


async def run_forked(arguments, cwd, environment):
    """Returns the exit code, the output and the error output."""
    with tempfile.TemporaryDirectory() as directory:
        out, err = Path(directory, "out"), Path(directory, "err")
        process = _processes.Process(target=_run, args=(arguments, cwd, environment, out, err))
        process.start()
        try:
            await asyncio.to_thread(process.join)
        finally:
            process.kill()
        return process.exitcode, out.read_bytes(), err.read_bytes()


def _run(arguments, cwd, environment, out, err):
    from sagalab.lab.__main__ import main

    for number, path in enumerate((os.devnull, out, err)):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    # A user's command would not find the tests' modules.
    sys.path[:] = [
        path for path in sys.path if not Path(path).is_relative_to(Path(__file__).parent)
    ]
    sys.argv[:] = ["sagalab", *arguments]
    main()
