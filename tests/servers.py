"""Which nats-server a test runs on.

A test runs on the newest server: the one in SAGALAB_NATS_SERVER, or else Debian's newest.
`@pytest.mark.broker` runs it on 2.9 as well. `@pytest.mark.broker("2.10")` runs it only on
the versions named, of which "newest" is one. The fixture `nats_version` gives the current name.
"""

import os
import subprocess
import sys
from functools import cache

import pytest
from harness import REPOSITORY

from sagalab.lab.processes.nats_binary import version_of

SUITES = {"newest": "forky", "2.10": "trixie", "2.9": "bookworm"}
# What a plain `broker` mark means. With 2.10 among them, CI would take too long.
BROKERS = os.environ.get("TEST_BROKERS", "newest 2.9").split()
# CI sets this, so that a server which cannot be had fails its tests and does not skip them.
REQUIRED = bool(os.environ.get("TEST_ALL_BROKERS"))


@cache
def fetch(version):
    """Uses this checkout's code, even while the tests are run against an earlier release."""
    return subprocess.run(
        [sys.executable, "-P", "-m", "sagalab.lab.processes.nats_binary", SUITES[version]],
        env={**os.environ, "PYTHONPATH": str(REPOSITORY / ".links")},
        capture_output=True,
        text=True,
    )


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("broker"):
        versions = marker.args or BROKERS
        metafunc.parametrize("nats_version", versions, indirect=True, ids="nats-{}".format)


@pytest.fixture(scope="session", autouse=True)
def newest_server():
    """Where Debian's cannot be had, the lab finds the installed server as it does for a user."""
    with pytest.MonkeyPatch.context() as patch:
        if not os.environ.get("SAGALAB_NATS_SERVER"):
            if (fetched := fetch("newest")).returncode == 0:
                patch.setenv("SAGALAB_NATS_SERVER", fetched.stdout.strip())
            elif REQUIRED:
                pytest.fail(fetched.stderr)
        yield


@pytest.fixture(autouse=True)
def nats_version(request, monkeypatch):
    version = getattr(request, "param", "newest")
    if version != "newest":
        if (fetched := fetch(version)).returncode:
            cause = fetched.stderr.strip().rpartition("\n")[2]
            (pytest.fail if REQUIRED else pytest.skip)(f"no nats-server {version}: {cause}")
        program = fetched.stdout.strip()
        assert "{}.{}".format(*version_of(program)) == version
        monkeypatch.setenv("SAGALAB_NATS_SERVER", program)
    return version
