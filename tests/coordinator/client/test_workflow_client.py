"""`get`, `result` and `send` against workflows."""

import asyncio
from datetime import timedelta

import pytest
from apps.workflows import Act, Arrival, Engagement, Festival, FestivalPlanned, Permit
from harness import until

from sagalab.coordinator import Key, SagaCancelled
from sagalab.coordinator.workflows.inbox import INBOX_MAX
from sagalab.lab.scenarios.idle import wait_until_idle
from sagalab.shared import OutcomeUnknown, SagalabError


async def waiting_for(client, saga, saga_id, key):
    async def view():
        found = await client.get(saga, saga_id)
        return found if found and key in found.waiting_for else None

    return await until(view)


@pytest.mark.simulated
async def test_an_application_reads_workflows_and_sends_to_them(lab):
    running = await lab(app="only_parent:app", timing={"timeout": "1m"})
    client = running.client
    assert await client.get(Festival, "f") is None

    # The app lists only the parent. Its child is found by a business key.
    await client.start(Festival, FestivalPlanned(waits=True, needs_permit=True), id="f")
    child = "festival:f:ada"
    await waiting_for(client, Act, child, "arrival")
    view = await client.get(Festival, "f")
    assert (view.status, view.waiting_for, view.result, view.parked) == (
        "pending",
        ["ada"],
        None,
        None,
    )
    assert (view.steps["stage"].outcome, view.steps["stage"].result) == (
        "succeeded",
        {"number": "stage"},
    )
    assert view.steps["ada"].outcome == "unknown"
    with pytest.raises(TimeoutError, match="its outcome is unknown"):
        await client.result(Festival, "f", timeout_s=0.05)

    ada, east = Key(performer="ada"), Arrival(gate="east")
    by_key = ("send", "act", "arrival", "--key", "performer=ada", "--data", '{"gate": "east"}')
    (receipt,) = (await running.cli(*by_key, "--message-id", "hook 1", "--json")).json["sagas"]
    assert (receipt["id"], receipt["verdict"]) == (child, "applied")
    assert (await client.send(Act, ada, east, message_id="hook 1"))[:2] == (child, "duplicate")
    assert (await client.send(Act, ada, Arrival(), message_id="hook 1")).verdict == "rejected"
    late = await client.send(Act, ada, Arrival())
    assert (late.id, late.verdict, late.note) == (child, "rejected", "the saga has returned")
    assert (await client.send(Festival, "f", Permit(), message_id="1")).verdict == "applied"
    assert await client.result(Festival, "f") == ["east"]
    assert (await client.send(Festival, "f", Permit(), message_id="1")).verdict == "duplicate"
    assert await client.result(Festival, "f", timeout_s=0) == ["east"]
    assert (await client.get(Festival, "f")).steps["ada"].result == "east"

    # A message that comes first waits. Its repeat never reaches the key's next owner.
    await wait_until_idle(running.view)
    for _ in range(2):
        early = await client.send(Act, ada, Arrival(gate="west"), message_id="hook 2")
        assert (early.id, early.verdict, early.accepted) == (ada.id, "waiting", True)
    await client.start(Act, Engagement(waits=True), id="first")
    assert await client.result(Act, "first") == "west"
    await wait_until_idle(running.view)
    await client.start(Act, Engagement(waits=True), id="second")
    await waiting_for(client, Act, "second", "arrival")
    again = await client.send(Act, ada, Arrival(gate="west"), message_id="hook 2")
    assert again[:2] == ("first", "duplicate")
    assert await client.get(Act, ada.id) is None
    await client.cancel(Act, "second", "she is ill")
    with pytest.raises(SagaCancelled, match="second was cancelled: she is ill") as cancelled:
        await client.result(Act, "second")
    assert cancelled.value.reason == "she is ill"

    # The rejection by a full inbox comes back through the key.
    await running.fault("drop", on="key.succeeded", saga="full")
    await client.start(Act, Engagement(performer="bo", waits=True), id="full")
    await asyncio.gather(*(client.send(Act, "full", Arrival()) for _ in range(INBOX_MAX)))
    await until(lambda: running.view.firings())
    refused = await client.send(Act, Key(performer="bo"), Arrival())
    assert (refused.id, refused.verdict) == ("full", "rejected")
    assert "inbox is full" in refused.note
    await running.heal()
    await client.retry(Act, "full")
    assert (await running.settle())["verdict"] == "pass"
    assert (await running.counts())["started"] == 5

    await client.checkpoints(Act).prune(timedelta(0), reason="test")
    pruned = await client.get(Act, "first")
    assert (pruned.status, pruned.pruned, pruned.state) == ("completed", True, None)
    with pytest.raises(SagalabError, match="has been pruned, so its result is not known"):
        await client.result(Act, "first")

    await running.stop("coordinator-1")
    with pytest.raises(OutcomeUnknown, match="no process answers for festival"):
        await client.get(Festival, "none", timeout_s=0.5)
