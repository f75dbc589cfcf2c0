"""The changelog's steps, from each release's real code: stop everything, upgrade, and start."""

import subprocess
import sys

import pytest
from harness import PATIENCE_S, REPOSITORY, SAGALAB, TESTS, sagalab, until
from released.lending import STAMP, Course, Loan, Note, Remark, Study
from tables import rows

from sagalab.coordinator import Client, Key
from sagalab.coordinator.core.operator_messages import Cancel
from sagalab.lab.scenarios.launch import environment_for
from sagalab.shared.jetstream.registry import read_entries
from sagalab.shared.wire.envelope import Envelope

COMMITS = {"0.1.0": "8bc4754", "0.2.0": "2404e3f"}
APP = TESTS / "released" / "lending.py"
NOTES = ["second", "first", "second", "third"]


def unpack(release, folder):
    command = ["git", "archive", COMMITS[release]]
    archive = subprocess.run(command, cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone does not have the commit {COMMITS[release]}")
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return {"PYTHONPATH": str(folder / ".links")}


@pytest.mark.parametrize(
    ("release", "is_store_lost"),
    [
        ("0.1.0", False),
        ("0.2.0", True),
        pytest.param("0.1.0", True, marks=pytest.mark.slow),
        pytest.param("0.2.0", False, marks=pytest.mark.slow),
    ],
)
async def test_a_deployment_goes_on_after_an_upgrade(
    nats, postgres, stack, tmp_path, release, is_store_lost
):
    has_workflows = release != "0.1.0"
    types = ["loan", "fine", *(["course", "copy", "study", "thesis"] if has_workflows else [])]
    deadlines = {"timeout": "1h", "inquire_after": "300ms", "escalate_after": "300ms"}
    settings = await nats(
        lease="3s", deadlines=deadlines, app=f"{APP}:app", database_url=postgres.new_database()
    )
    common = environment_for(settings) | {"STORED_BY": release}
    old, new = common | unpack(release, tmp_path / "old"), common | {"UPGRADED": "yes"}
    running = {}

    def serve(name, environment, what, *flags):
        command = [*SAGALAB, "serve", what, "--dir", name, *flags]
        running[name] = process = subprocess.Popen(command, cwd=tmp_path, env=environment)
        stack.callback(process.wait)
        stack.callback(process.kill)

    async def stop(*names):
        for name in names:
            running[name].terminate()
        await until(lambda: all(running[name].poll() is not None for name in names))

    async def cli(*arguments, where=("--nats-url", settings.nats_url)):
        names = ("SAGALAB_NATS_TOKEN", "SAGALAB_APP", "STORED_BY", "UPGRADED")
        ours = {name: new[name] for name in names}
        return await sagalab(*arguments, *where, "--json", cwd=tmp_path, env=ours)

    async def stored(directory="holder"):
        listed = await cli("list", where=("--dir", directory))
        return {saga["id"]: saga for saga in listed.json["sagas"]} if listed.out else {}

    async def are_waiting(*ids):
        sagas = await stored()
        return all("mail" in sagas.get(one, {}).get("waiting_for", ()) for one in ids)

    async def is_waiting_for(saga_id, key):
        return key in (await stored())[saga_id]["waiting_for"]

    async def is_stored_as(state, saga_id=None):
        return (await stored())[saga_id or state][state]

    async def replay_finds_nothing(*types):
        for saga_type in types:
            ran = await cli("replay", saga_type, "--seeds", 1, where=("--dir", "holder"))
            assert (ran.code, ran.json["records"] > 0) == (0, True), ran.out

    async def audit_passes():
        audit = await cli("audit")
        return audit.out and audit.json["verdict"] == "pass"

    async def statuses():
        return {saga["id"]: saga["status"] for saga in (await cli("list")).json["sagas"]}

    serve("holder", old, "coordinator", *(["--park", "loan"] if has_workflows else []))
    for name in ("shelf", "desk"):
        serve(name, old, name)
    await until(lambda: (tmp_path / "holder" / "fine.saga.db").exists())
    async with Client.connect(settings) as client:

        async def are_registered():
            return {*types} <= (await read_entries(client.broker)).sagas.keys()

        await until(are_registered)
        subprocess.run(
            [sys.executable, "-P", APP], cwd=tmp_path, env=old, check=True, timeout=PATIENCE_S
        )
        await until(lambda: are_waiting("open", "escalated", "disputed", "trimmed"))
        if has_workflows:
            await until(lambda: are_waiting("course:course:copy", "study"))
            await until(lambda: is_stored_as("parked", "thesis"))
            await until(lambda: is_stored_as("parked"))
        await client.send("loan", "escalated", Cancel(), timeout_s=None)
        await until(lambda: is_stored_as("escalated"))
        about = {"subject": "disputed", "operationid": "loan/disputed/stamp"}
        denial = Envelope(id="denial", source="desk", type=STAMP.failed.message_type, **about)
        await client.broker.js.publish(client.broker.names.log("loan").subject, denial.encode())
        await until(lambda: is_stored_as("disputed"))
        await stop("holder", "shelf", "desk")

        files = {path: path.read_bytes() for path in tmp_path.glob("holder/*.db")}
        versions = "SELECT version FROM schema_versions WHERE part = 'coordinator'"
        assert rows(tmp_path / "holder" / "loan.saga.db", versions) == [
            (4 if has_workflows else 1,)
        ]
        before = await stored()
        assert bool(before["parked"]["parked"]) == has_workflows
        await replay_finds_nothing("fine")
        assert {path: path.read_bytes() for path in files} == files

        # This node has nothing but the old release's lease, snapshot and log.
        serve("empty", new, "coordinator", "--saga", "loan", "--node", "empty")

        async def stall():
            return (await client.checkpoints("loan").show())["stall"]

        async def has_caught_up():
            return (await stored("empty")).get("escalated", {}).get("escalated")

        assert "what was decided on the log's last" in (await until(stall))["error"]
        assert not await has_caught_up()
        if is_store_lost:
            for file in tmp_path.glob("holder/loan.saga.db*"):
                file.unlink()
            await client.checkpoints("loan").rebase(reason="only the snapshot and the log are left")
        serve("holder", new, "coordinator")
        await until(has_caught_up)
        for name in ("shelf", "desk"):
            serve(name, new, name)

        async def has_counted_money():
            await client.checkpoints("fine").show()
            return (await stored())["fine"]["at_risk_cents"] == 700

        await until(has_counted_money)
        assert (await client.get(Loan, "open")).state == {"request": {}, "remindTimes": 7}
        ruling = await client.resolve("loan", "disputed", "stamp", "succeeded", evidence="seen")
        assert ruling.accepted
        serve("post", new, "post")
        if has_workflows:
            assert (await client.send(Course, Key(room="B12"), Remark())).accepted
            await client.send(Study, "study", Remark())
            await until(lambda: is_waiting_for("study", "note-2"))
            await client.send(Study, "study", Note(text="third"))
            assert await client.result(Study, "study") == NOTES
        await until(audit_passes)
        settled = dict.fromkeys(before, "completed") | {"escalated": "cancelled"}
        assert await statuses() == settled

        await stop("empty")
        await until(client.checkpoints("loan").show)
        if not is_store_lost:
            await replay_finds_nothing(*types)
            # These places are from before the upgrade, and the study's is amid its patches.
            for saga_type, position in {"loan": 9, "study": 12, "course": 2}.items():
                if saga_type in types:
                    await client.checkpoints(saga_type).reset(position, reason="a test")

        async def are_settled_again():
            return await statuses() == settled

        await until(are_settled_again)
        await until(audit_passes)
        if has_workflows:
            assert await client.result(Study, "study") == NOTES


async def test_followers_partitions_and_a_trimmed_log_lose_nothing(nats, stack, tmp_path):
    settings = await nats(lease="2s", partitions={"purchase": 2}, deadlines={"timeout": "1h"})
    new = environment_for(settings)
    old = new | unpack("0.2.0", tmp_path / "old")

    def serve(name, environment, *what):
        command = [*SAGALAB, "serve", *what, "--dir", name]
        process = subprocess.Popen(command, cwd=tmp_path, env=environment)
        stack.callback(process.wait)
        stack.callback(process.kill)
        return process

    def coordinator(name, environment):
        return serve(name, environment, "coordinator", "--saga", "purchase", "--node", name)

    async def stop(*processes):
        for process in processes:
            process.terminate()
        await until(lambda: all(process.poll() is not None for process in processes))

    async def cli(environment, *arguments):
        flags = ("--nats-url", settings.nats_url, "--json")
        ours = {
            name: environment[name]
            for name in ("SAGALAB_NATS_TOKEN", "PYTHONPATH")
            if name in environment
        }
        return await sagalab(*arguments, *flags, cwd=tmp_path, env=ours)

    async def is_driven_by(environment, holders):
        ran = await cli(environment, "status")
        status = ran.out and ran.json["sagas"].get("purchase")
        return status and (status["holder"], status["driving"], status["stall"]) == (
            holders,
            True,
            None,
        )

    nodes = [coordinator(name, old) for name in "ab"]
    await until(lambda: is_driven_by(old, "a, b"))
    assert (await cli(old, "purchase", "--id", "early", "--count", 6)).code == 0
    assert (await cli(old, "checkpoint", "trim", "purchase", "--yes")).code == 0
    assert (await cli(old, "purchase", "--id", "late", "--count", 6)).code == 0
    await stop(*nodes)

    nodes = [coordinator(name, new) for name in "ba"]
    await until(lambda: is_driven_by(new, "a, b"))
    await stop(nodes[0])
    await until(lambda: is_driven_by(new, "a"))
    for name in ("payment", "reservation"):
        serve(name, new, name)

    async def all_have_completed():
        sagas = (await cli(new, "list")).json["sagas"]
        return [(one["status"], one["duplicate"]) for one in sagas] == [("completed", 0)] * 12

    await until(all_have_completed)
    assert (await cli(new, "audit")).json["verdict"] == "pass"
