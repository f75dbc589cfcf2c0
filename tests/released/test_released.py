"""What each release has stored opens, whole, and its open sagas go on to settle."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from harness import until
from released.library import Library

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/lab.json"))
# The earlier ones were recorded without a broker. test_upgrade.py has theirs.
WITH_LIBRARY = [release for release in RELEASES if release.name not in ("0.1.0", "0.2.0")]


def test_there_is_a_recorded_release():
    assert RELEASES


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
async def test_a_released_lab_opens_and_goes_on(cli, tmp_path, release):
    lab = shutil.copytree(release, tmp_path / ".sagalab")
    for dump in lab.glob("*.sql"):
        with closing(sqlite3.connect(dump.with_suffix(""))) as db:
            db.executescript(dump.read_text())

    sagas = (await cli("list", "--json")).json["sagas"]
    assert {saga["id"]: saga["status"] for saga in sagas} == {
        **{"p-1": "completed", "p-2": "cancelled", "p-3": "cancelled", "p-4": "cancelling"},
        **{"transfer-1": "completed", "transfer-2": "cancelled"},
    }
    spans = (await cli("trace", "p-2", "--json")).json["spans"]
    assert {"fault hold payment.succeeded", "call refund"} <= {span["name"] for span in spans}

    async def audited(verdict):
        return (await cli("audit", "--json")).json["verdict"] == verdict

    assert await audited("undecided")
    policy = json.loads((lab / "settings.json").read_text())["policy"]
    try:
        assert (await cli("up", "--detach", "--policy", policy)).code == 0
        # The broker's files are not text, so the logs start anew.
        for saga_type in ("purchase", "transfer"):
            count = len(list(lab.glob(f"{saga_type}*.saga.db.sql")))
            for partition in range(count):
                which = ("--partition", str(partition)) if count > 1 else ()
                assert (await cli("checkpoint", "rebase", saga_type, *which, "--yes")).code == 0
        assert (await cli("purchase", "--id", "p-1", "--json")).json["verdicts"] == {"duplicate": 1}
        await until(lambda: audited("pass"))
    finally:
        await cli("down")
    history = (await cli("show", "p-4", "--json")).json["history"]
    assert ("payment.succeeded", "late") in [(row["event"], row["verdict"]) for row in history]


@pytest.mark.parametrize("release", WITH_LIBRARY, ids=lambda path: path.name)
@pytest.mark.parametrize("are_stores_lost", [False, True], ids=["stores", "journal"])
async def test_a_released_deployment_opens_and_goes_on(stack, tmp_path, release, are_stores_lost):
    subprocess.run(["tar", "-xf", release / "library.tar.gz", "-C", tmp_path], check=True)
    library = Library(release.name, tmp_path, stack)
    if are_stores_lost:
        shutil.rmtree(tmp_path / "holder")
    else:
        assert await library.states("holder") == library.left
        await library.replay_finds_nothing("holder", "card", "study")
    await library.deployment.start_broker()
    await library.start()
    await library.end_sagas()
