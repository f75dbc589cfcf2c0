"""A read that fails around a commit must not leave the holder with a wrong idea of its store."""

import asyncio
import sqlite3
from contextlib import suppress

import pytest
from meter import Opened, Ticked, Ticks
from tables import rows

from sagalab.coordinator.journal.recorder import Recorder
from sagalab.coordinator.storage import parked, queries, store
from sagalab.coordinator.storage.store import SagaStore
from sagalab.shared import SagalabError
from sagalab.shared.errors import Unavailable
from sagalab.shared.wire.envelope import Envelope

pytestmark = pytest.mark.simulated


def fail_once(monkeypatch, owner, name, when=lambda: True):
    """Returns a list that is emptied by the failure."""
    errors, original = [sqlite3.OperationalError("disk I/O error")], getattr(owner, name)

    def failing(*arguments, **keywords):
        if errors and when():
            raise errors.pop()
        return original(*arguments, **keywords)

    monkeypatch.setattr(owner, name, failing)
    return errors


async def opened(lab, **tables):
    start = [{"type": "ticks", "count": 0}]
    lab = await lab({"poll_interval": "100ms"}, app="meter:app", start=start, **tables)
    await lab.client.start(Ticks, Opened(), id="m")
    return lab


async def tick(lab, number):
    about = {"type": Ticked.message_type, "subject": "m", "data": {"number": number}}
    event = Envelope(id=f"tick-{number}", source="meter", **about)
    await lab.broker.js.publish(lab.broker.names.log("ticks").subject, event.encode())


async def listed(lab):
    await asyncio.sleep(10)
    return (await lab.saga("m"))["state"]["numbers"]


async def test_a_reset_is_replayed_although_the_store_could_not_be_read_after_it(lab, monkeypatch):
    lab = await opened(lab)
    await tick(lab, 1)
    assert await listed(lab) == [1]
    errors = fail_once(monkeypatch, SagaStore, "skips")
    with suppress(SagalabError):
        await lab.client.checkpoints(Ticks).reset(1, reason="test")
    await tick(lab, 2)
    assert (await listed(lab), errors) == ([1, 2], [])
    assert [row["position"] for row in (await lab.saga("m"))["history"]] == [1, 2, 3]


async def test_a_record_is_parked_once_although_a_read_fails_after_its_commit(lab, monkeypatch):
    lab = await opened(
        lab, on_error="park", fault=[{"do": "raise", "on": Ticked.message_type, "times": 1}]
    )
    errors = fail_once(monkeypatch, parked, "first_records")
    await tick(lab, 1)
    assert (await listed(lab), errors) == ([1], [])


async def test_a_sent_message_leaves_the_outbox_although_a_read_fails(lab, monkeypatch):
    commit, deleting = Recorder.commit, []

    async def noting(recorder, made, **keywords):
        deleting.append(len(made) > 1 and made[-1][0] == "delete_outgoing")
        await commit(recorder, made, **keywords)

    lab = await lab()
    monkeypatch.setattr(Recorder, "commit", noting)
    errors = fail_once(monkeypatch, store, "read_mark", lambda: any(deleting))
    await lab.purchase()
    await lab.settle()
    await asyncio.sleep(10)
    assert (rows(lab.dir / "purchase.saga.db", "SELECT id FROM outbox"), errors) == ([], [])


async def test_a_question_that_meets_a_failed_read_is_worth_asking_again(lab, monkeypatch):
    lab = await opened(lab)
    fail_once(monkeypatch, queries, "read")
    with pytest.raises(Unavailable, match=r"cannot read .*ticks.*: disk I/O error"):
        await lab.client.checkpoints(Ticks).show()
