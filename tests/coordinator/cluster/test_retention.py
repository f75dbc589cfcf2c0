"""Settled sagas' data goes, wherever it is kept, and what must stay does."""

import asyncio
import os
import sqlite3
import zlib
from contextlib import closing, suppress
from datetime import timedelta
from pathlib import Path

import psycopg
import pytest
from harness import TESTS, sagalab, until
from post import STAMP, Delivery, Letter, Newsletter, Posted, Signed, app, outbox
from tables import rows

from sagalab.coordinator import Key
from sagalab.coordinator.sagas import Transfer
from sagalab.lab.audit.followers import differences
from sagalab.lab.simulation import simulate
from sagalab.shared import SagalabError
from sagalab.shared.jetstream.registry import stream_names
from sagalab.shared.partitions import partition_of
from sagalab.shared.wire.envelope import Envelope, new_message_id

MARKER = "Wisteria-Lane-4351"
SEPARATE = {"coordinators": 2, "stores": "separate"}


def files_with(directory, text=MARKER):
    found = []
    for path in (Path(at, name) for at, _, names in os.walk(directory) for name in names):
        with suppress(OSError):  # It has gone meanwhile.
            content = path.read_bytes()
            if text.encode() in content or any(text.encode() in one for one in entries_in(content)):
                found.append(str(path.relative_to(directory)))
    return found


def entries_in(content):
    """The journal's entries are compressed, and each follows a line of JSON."""
    for packed in content.split(b"]\n\x78\x01")[1:]:
        with suppress(zlib.error):
            yield zlib.decompressobj().decompress(b"\x78\x01" + packed)


async def deliver(client, saga_id, text, signature, box="b-1"):
    await client.start(Letter, Posted(text=text, box=box), id=saga_id, labels={"to": text})
    await client.send(Delivery, Key(box=box), Signed(text=signature))
    return await client.wait(Letter, saga_id)


async def ask_office(lab, kind, operation, data, **attributes):
    """As a coordinator would that has lost its history."""
    subject = f"{lab.broker.names.namespace}.test.{new_message_id()}"
    stream = subject.replace(".", "_")
    await lab.broker.js.add_stream(name=stream, subjects=[subject])
    message = Envelope(
        id=new_message_id(), source="test", type=kind, subject="l-1", data=data,
        operationid=operation, replyto=subject, **attributes,
    )  # fmt: skip
    await lab.broker.js.publish(lab.broker.names.commands("office").subject, message.encode())
    reply = await until(lambda: lab.broker.js.find_msg(stream, seq=1))
    return Envelope.model_validate_json(reply.data)


@pytest.mark.broker
async def test_a_marker_leaves_every_file_and_repeats_are_still_known(lab):
    lab = await lab({"retention": "3s"}, app="post:app", processes=SEPARATE)
    client = lab.client
    await client.start(Letter, Posted(text="still-open", box="b-9"), id="open")
    await client.checkpoints(Letter).trim(reason="so that there is a snapshot to replace")
    assert await deliver(client, "l-1", MARKER, MARKER) == "completed"
    assert any("jetstream" in path for path in files_with(lab.dir))
    assert await deliver(client, "l-2", MARKER, f"no {MARKER}") == "cancelled"
    with closing(sqlite3.connect(lab.dir / "office.db")) as db, db:
        outbox.start(db, Letter, Posted(text=f"bad {MARKER}"), id="l-3")
        outbox.start(db, Letter, Posted(text=f"other {MARKER}"), id="l-1")
    assert await client.wait(Letter, "l-3") == "cancelled"

    left = None

    async def is_gone():
        nonlocal left
        await asyncio.sleep(0.5)
        return not (left := files_with(lab.dir))

    try:
        await until(is_gone)
    finally:
        assert left == []
    assert (await client.start(Letter, Posted(text=MARKER), id="l-1")).verdict == "duplicate"
    assert (await client.start(Letter, Posted(text="x"), id="l-1")).verdict == "rejected"
    repeat = await ask_office(lab, "stamp", "letter/l-1/stamp", {"text": MARKER})
    assert (repeat.type, repeat.data["succeeded"]) == (STAMP.pending.message_type, True)

    await client.cancel(Letter, "open")
    assert await client.wait(Letter, "open") == "cancelled"
    findings = await lab.settle()
    assert findings["verdict"] == "pass"
    stamps = rows(lab.dir / "office.db", "SELECT kind, count(*) FROM stamps GROUP BY 1")
    assert stamps == [("stamp", 3), ("unstamp", 2)]
    replay = ("replay", "delivery", "--app", "post:app", "--dir", lab.dir)
    replayed = await sagalab(*replay, cwd=TESTS / "apps")
    assert replayed.out.startswith("0 of ") and "have been pruned" in replayed.out


def test_a_workflow_that_outlasts_the_retention_can_still_be_undone(tmp_path):
    async def story(lab):
        client = lab.client
        await client.start(Letter, Posted(text="patient", box="b-9"), id="open")
        await deliver(client, "l-1", MARKER, MARKER)
        await lab.advance("50m")
        await asyncio.sleep(30)
        assert not (await client.get(Letter, "l-1")).pruned
        await deliver(client, "l-2", "recent", "recent")
        await lab.advance("20m")
        await asyncio.sleep(30)
        assert [(await client.get(Letter, id)).pruned for id in ("l-1", "l-2")] == [True, False]
        assert files_with(tmp_path) == []

        # A reset reaches as far back as the retention, and no further.
        with pytest.raises(SagalabError, match="the archive was pruned") as refusal:
            await client.checkpoints(Delivery).reset(1, reason="test")
        floor = int(str(refusal.value).partition(" at ")[2].partition(",")[0])
        await client.checkpoints(Delivery).reset(floor, reason="test")
        await lab.advance("3h")
        await asyncio.sleep(30)
        await client.cancel(Letter, "open")
        return await client.wait(Letter, "open"), await lab.audit()

    status, audit = simulate(app, story, settings={"retention": "1h"}, directory=tmp_path)
    assert (status, audit["verdict"]) == ("cancelled", "pass")
    assert rows(tmp_path / "office.db", "SELECT * FROM stamps WHERE kind = 'unstamp'") == [
        ("letter/open/stamp", "unstamp")
    ]
    key = "SELECT count(*) FROM history WHERE saga = 'key@box:b-1'"
    assert rows(tmp_path / "delivery.saga.db", key) == [(1,)]


@pytest.mark.simulated
async def test_a_prune_says_what_it_passed_over_and_reaches_a_follower_far_behind(lab):
    lab = await lab(app="post:app", processes=SEPARATE, timing={"escalate_after": "5s"})
    client = lab.client
    await deliver(client, "l-1", MARKER, MARKER)
    await client.start(Letter, Posted(box="b-2"), id="open")
    await client.cancel(Letter, "never-started")
    await lab.fault("decline", on="unstamp", saga="stuck")
    await client.start(Letter, Posted(box="b-3"), id="stuck")
    await lab.saga("letter:stuck:delivery", waiting_for=["signature"])
    await client.cancel(Letter, "stuck")
    await lab.saga("stuck", escalated=True)
    await until(lambda: files_with(lab.dir / "coordinator-2"))
    await lab.stop("coordinator-2")
    for saga in ("letter", "delivery"):
        await lab.status(saga, lambda status: status["driving"])

    done = await client.checkpoints(Letter).prune(timedelta(0), reason="test")
    assert done == {"pruned": 1, "passed_over": {"open": 1, "escalated": 1, "not started": 1}}
    await client.checkpoints(Delivery).prune(timedelta(0), reason="test")
    await lab.start("coordinator-2")
    await until(lambda: not files_with(lab.dir))
    assert not [*differences(lab.running.directory)]

    action = "letter/l-1/stamp"
    other = await ask_office(lab, "stamp", action, {"text": "other"})
    assert other.data == {"reason": "this operation id was used with other data"}
    undo = await ask_office(lab, "unstamp", f"{action}/undo", {}, undoes=action)
    assert (undo.type, "undo it by hand" in undo.data["reason"]) == ("unstamp.failed", True)


@pytest.mark.simulated
async def test_a_start_through_a_participant_is_still_a_duplicate(lab):
    request = Transfer.example
    lab = await lab(start=[{"type": "transfer", "count": 0, "data": request.model_dump()}])
    await lab.client.run(Transfer, request)
    await lab.settle()
    await lab.client.checkpoints(Transfer).prune(timedelta(0), reason="test")
    with_data = "SELECT id FROM operations WHERE command != 'null'"
    await until(lambda: not rows(lab.dir / "bank.db", with_data))
    assert (await lab.client.start(Transfer, request)).verdict == "duplicate"
    other = request.model_copy(update={"amount_cents": 1})
    assert (await lab.client.start(Transfer, other)).verdict == "rejected"
    assert (await lab.settle())["verdict"] == "pass"


@pytest.mark.simulated
async def test_a_participant_in_postgres_forgets(lab, postgres):
    url = postgres.new_database()
    lab = await lab({"database_url": url}, app="post:app")
    await deliver(lab.client, "l-1", MARKER, "signed")
    await lab.client.start(Letter, Posted(text="patient", box="b-2"), id="open")
    await lab.saga("open", waiting_for=["delivery"])
    await lab.client.checkpoints(Letter).prune(timedelta(0), reason="test")
    schema = f'"{lab.broker.names.namespace}_office"'
    with psycopg.connect(url, autocommit=True) as db:
        with_data = f"SELECT id FROM {schema}.operations WHERE command || outcome != 'nullnull'"
        await until(lambda: db.execute(with_data).fetchall() == [("letter/open/stamp",)])
        assert db.execute(f"SELECT DISTINCT saga FROM {schema}.spans").fetchall() == [("open",)]


@pytest.mark.simulated
async def test_an_open_workflows_finished_rounds_go_and_its_present_one_stays(lab):
    lab = await lab(app="post:app")
    client, checkpoints = lab.client, lab.client.checkpoints(Newsletter)
    await client.start(Newsletter, Posted(text=MARKER), id="n-1", labels={"to": "ann"})

    async def next_round(text):
        await lab.saga("n-1", waiting_for=["signature"])
        await client.send(Newsletter, Key(box="b-1"), Signed(text=text))
        await until(lambda: rows(lab.dir / "office.db", stamped.format(text)))
        return await lab.saga("n-1", waiting_for=["signature"])

    stamped = "SELECT 1 FROM operations WHERE instr(command, '{}')"
    await next_round(f"second {MARKER}")
    before = await next_round("third")
    await checkpoints.prune(timedelta(0), reason="test")
    await until(lambda: not files_with(lab.dir))
    with pytest.raises(SagalabError, match="the archive was pruned"):
        await checkpoints.reset(1, reason="test")

    position = (await lab.status("newsletter"))["checkpoint"]
    await next_round("fourth")
    await checkpoints.reset(position, reason="test")
    await lab.status("newsletter", lambda status: status["checkpoint"] == status["last"])
    after = await lab.saga("n-1", waiting_for=["signature"])
    assert (after["started"], after["labels"]) == (before["started"], {"to": "ann"})

    await checkpoints.prune(timedelta(0), reason="test")
    await until(lambda: not rows(lab.dir / "office.db", stamped.format("third")))
    await client.cancel(Newsletter, "n-1")
    assert await client.wait(Newsletter, "n-1") == "cancelled"
    stamps = rows(lab.dir / "office.db", "SELECT kind, count(*) FROM stamps GROUP BY 1")
    assert stamps == [("stamp", 4), ("unstamp", 1)]
    assert (await lab.settle())["verdict"] == "pass"


@pytest.mark.simulated
async def test_a_parent_learns_of_a_failure_that_was_lost_before_its_child_was_pruned(lab):
    lost = {"do": "drop", "on": "child.delivery.failed", "times": 1}
    lab = await lab(app="post:app", timing={"resend_after": "20s"}, fault=[lost])
    client, child = lab.client, "letter:l-1:delivery"
    await client.start(Letter, Posted(), id="l-1")
    await lab.saga(child, waiting_for=["signature"])
    await client.cancel(Delivery, child)
    await lab.saga(child, status="cancelled")
    await until(lab.view.firings)

    async def is_pruned():
        return (await client.checkpoints(Delivery).prune(timedelta(0), reason="test"))["pruned"]

    await until(is_pruned)
    assert (await client.get(Letter, "l-1")).status == "pending"
    await lab.saga("l-1", status="cancelled")


async def streams_with(lab, text=MARKER):
    js, found = lab.broker.js, set()
    for stream in await stream_names(lab.broker):
        state = (await js.stream_info(stream)).state
        for sequence in range(max(state.first_seq, 1), state.last_seq + 1):
            message = await js.find_msg(stream, seq=sequence)
            body = (message and message.data) or b""
            if any(text.encode() in one for one in (body, *entries_in(body))):
                found.add(stream)
    return sorted(found)


@pytest.mark.simulated
async def test_a_prune_reaches_the_partitions_that_a_saga_or_its_message_has_left(lab):
    lab = await lab(app="post:app", processes={"partitions": 2})
    client, checkpoints = lab.client, lab.client.checkpoints(Letter)
    moved, forwarded, *_ = (id for n in range(20) if partition_of(id := f"l-{n}", 2))

    async def assert_a_prune_leaves_nothing():
        await lab.settle()
        assert await streams_with(lab)
        for saga in (Letter, Delivery):
            await client.checkpoints(saga).prune(timedelta(0), reason="test")
        await lab.settle()
        assert await streams_with(lab) == []
        await until(lambda: not files_with(lab.dir))

    await deliver(client, moved, MARKER, "signed")
    await checkpoints.repartition(1, reason="test")
    await assert_a_prune_leaves_nothing()

    about = {"type": Posted.message_type, "subject": forwarded, "data": {"text": f"bad {MARKER}"}}
    start = Envelope(id=new_message_id(), source="test", **about)
    await lab.broker.js.publish(lab.broker.names.log("letter", 1).subject, start.encode())
    await lab.saga(forwarded, status="cancelled")
    await assert_a_prune_leaves_nothing()
