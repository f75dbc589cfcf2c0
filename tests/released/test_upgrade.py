"""The changelog's steps, from each release's real code: check, stop, upgrade, and start."""

import subprocess
from unittest.mock import ANY

import pytest
from harness import REPOSITORY, until
from released.deployment import Deployment
from released.library import Library

COMMITS = {"0.1.0": "8bc4754", "0.2.0": "2404e3f", "0.3.0": "d44627c"}
# These kept no journal.
UNJOURNALLED = ("0.1.0", "0.2.0")


def unpack(release, folder):
    command = ["git", "archive", COMMITS[release]]
    archive = subprocess.run(command, cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone does not have the commit {COMMITS[release]}")
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder / ".links"


async def upgrade(release, postgres, stack, folder):
    """All the steps up to the start of today's processes."""
    library = Library(release, folder, stack, database_url=postgres.new_database())
    deployment = library.deployment
    deployment.release_path = unpack(release, folder / "old")
    await library.leave_sagas()

    deployment.back_up(*folder.glob("holder/*.saga.db"))
    copies = {path: path.read_bytes() for path in folder.glob("copies/*.db")}
    await library.replay_finds_nothing("copies")
    assert await library.states("copies") == library.left
    assert {path: path.read_bytes() for path in copies} == copies

    await library.stop()
    deployment.release_path = None
    return library


@pytest.mark.parametrize("release", COMMITS)
async def test_a_deployment_goes_on_after_an_upgrade(postgres, stack, tmp_path, release):
    library = await upgrade(release, postgres, stack, tmp_path)
    deployment = library.deployment
    await library.start()

    async def has_counted_money():
        return (await deployment.stored("holder"))["fine"]["at_risk_cents"] == 700

    await until(has_counted_money)
    await library.end_sagas()

    async with deployment.client() as client:
        # These places are from before the upgrade, and the study's is amid its patches.
        for saga_type, position in {"loan": 9, "study": 12, "course": 2}.items():
            if saga_type in library.types:
                await client.checkpoints(saga_type).reset(position, reason="a test")
        await library.until_all_have_ended(client)


@pytest.mark.slow
@pytest.mark.parametrize("release", UNJOURNALLED)
async def test_without_the_last_holders_store_it_stalls_until_a_rebase(
    postgres, stack, tmp_path, release
):
    library = await upgrade(release, postgres, stack, tmp_path)
    deployment = library.deployment
    for file in tmp_path.glob("holder/loan.saga.db*"):
        file.unlink()
    await library.start()
    async with deployment.client() as client:

        async def stall():
            return (await client.checkpoints("loan").show())["stall"]

        assert "what was decided on the log's last" in (await until(stall))["error"]
        assert "escalated" not in await library.states("holder")
        await client.checkpoints("loan").rebase(reason="only the snapshot and the log are left")
    await library.end_sagas()
    await library.replay_finds_nothing("holder")


async def test_followers_partitions_and_a_trimmed_log_lose_nothing(stack, tmp_path):
    settings = {"lease": "2s", "partitions": {"purchase": 2}, "deadlines": {"timeout": "1h"}}
    deployment = Deployment(tmp_path, stack, **settings)
    deployment.release_path, cli = unpack("0.2.0", tmp_path / "old"), deployment.cli

    def start(*names):
        for name in names:
            deployment.serve(name, "coordinator", "--saga", "purchase")

    async def status_with(holders):
        ran = await cli("status")
        status = ran.json["sagas"].get("purchase", {}) if ran.out else {}
        is_driven = status.get("holder") == holders and status["driving"] and not status["stall"]
        return is_driven and status

    await deployment.start_broker()
    start("a", "b")
    status = await until(lambda: status_with("a, b"))
    assert (await cli("purchase", "--id", "early", "--count", 6)).code == 0
    assert (await cli("checkpoint", "trim", "purchase", "--yes")).code == 0
    assert (await cli("purchase", "--id", "late", "--count", 6)).code == 0

    names = ("purchase.saga.db", "purchase.1.saga.db")
    holders = [partition["holder"] for partition in status["partitions"]]
    deployment.back_up(*map(tmp_path.joinpath, holders, names))
    replayed = await deployment.todays_cli("replay", "purchase", "--dir", "copies", "--seeds", 1)
    assert (replayed.code, replayed.json["sagas"]) == (0, 12)
    await deployment.stop()

    deployment.release_path = None
    start("empty")

    async def stalls():
        async with deployment.client() as client:
            return (await client.checkpoints("purchase", 0).show())["stall"]

    # This node has nothing but the old release's leases, snapshots and logs.
    assert "what was decided on the log's last" in (await until(stalls))["error"]
    start("b", "a")
    await until(lambda: status_with(ANY))
    await deployment.stop("empty")
    await until(lambda: status_with("a, b"))
    await deployment.stop("b")
    await until(lambda: status_with("a"))
    for name in ("payment", "reservation"):
        deployment.serve(name, name)

    async def all_have_completed():
        ran = await cli("list")  # It fails while a short lease has lapsed.
        sagas = ran.json["sagas"] if ran.out else []
        return [(one["status"], one["duplicate"]) for one in sagas] == [("completed", 0)] * 12

    async def audit_passes():
        return (await cli("audit")).code == 0

    await until(all_have_completed)
    await until(audit_passes)
