"""Starts the examples, today's or a release's, as a user does."""

import asyncio
import os
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager

import httpx
import pytest
from harness import PATIENCE_S

from sagalab.lab.directory import LabDirectory

ANNOUNCEMENTS = ("Shop: ", "Site: ")


def open_shop(examples, directory):
    return open_site("checkout", examples, directory)


@asynccontextmanager
async def open_site(example, examples, directory):
    """An example's one command. Stopping it must stop the lab too."""
    path = os.pathsep.join([str(examples), *filter(None, [os.environ.get("PYTHONPATH")])])
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", example, "--port", "0"),
        cwd=directory,
        env={**os.environ, "PYTHONPATH": path},
        stdout=subprocess.PIPE,
    )
    try:
        while not (line := (await process.stdout.readline()).decode()).startswith(ANNOUNCEMENTS):
            assert line, "it ended before it served"
        url = line.split()[1].removesuffix("/docs")
        async with httpx.AsyncClient(base_url=url, timeout=2 * PATIENCE_S, trust_env=False) as http:
            yield http
    finally:
        process.terminate()
        assert await process.wait() == 0
        assert not LabDirectory(directory / ".sagalab").is_up


def install_with_npm(source, directory):
    if not shutil.which("npm"):
        pytest.skip("npm is not installed")
    folder = directory / source.name
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("node_modules"))
    install = ["npm", "install", "--no-audit", "--no-fund", "--ignore-scripts", "--prefer-offline"]
    subprocess.run(install, cwd=folder, check=True)
    return folder
