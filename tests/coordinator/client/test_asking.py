"""`ask` and `terminate`, and the results of sagas that have kept steps."""

import asyncio

import pytest
from apps.clubs import CLUBS, Club, Complain, Joined, Renew
from apps.memberships import ChangePlan, Leave, Quote
from harness import until

from sagalab.coordinator import Key, QuestionUnanswered, SagaCancelled, SyncClient
from sagalab.shared import OutcomeUnknown, SagalabError

LARGE, SMALL = Quote(amount_cents=4000), Quote(amount_cents=1500)


async def resting(client, id, round):
    async def view():
        found = await client.get(Club, id)
        return found and (found.round, found.waiting_for) == (round, ["news"]) and found

    return await until(view)


async def join(client, id):
    await client.start(Club, Joined(card=id), id=id)
    return await resting(client, id, 1)


async def test_questions_and_terminations_on_real_processes(lab):
    lab = await lab(**CLUBS, timing={"timeout": "1m"})
    for recipient in ("by-id", Key(card="by-key")):
        await check_a_repeat_gets_the_same_answer(lab.client, recipient)
    await check_questions_that_get_no_answer(lab.client)
    await check_the_ends_of_sagas_that_have_kept_steps(lab.client)
    await join(lab.client, "sync")
    await asyncio.to_thread(check_the_sync_client, lab.running.settings)
    assert (await lab.settle())["verdict"] == "pass"


async def check_a_repeat_gets_the_same_answer(client, recipient):
    id = recipient if isinstance(recipient, str) else "by-key"
    await join(client, id)
    assert await client.ask(Club, recipient, ChangePlan(plan="large"), message_id="q") == LARGE
    assert await client.ask(Club, recipient, ChangePlan(plan="small")) == SMALL
    await resting(client, id, 3)
    assert await client.ask(Club, recipient, ChangePlan(plan="large"), message_id="q") == LARGE
    with pytest.raises(QuestionUnanswered, match="already used for another message"):
        await client.ask(Club, recipient, ChangePlan(plan="small"), message_id="q")
    assert (await client.get(Club, id)).round == 3
    await client.send(Club, id, Leave())
    assert await client.result(Club, id) == "left"
    assert await client.ask(Club, recipient, ChangePlan(plan="large"), message_id="q") == LARGE
    if isinstance(recipient, str):
        with pytest.raises(QuestionUnanswered, match="ended as completed"):
            await client.ask(Club, recipient, ChangePlan())


async def check_questions_that_get_no_answer(client):
    async def has_taken_it():
        return (await client.get(Club, "deaf")).waiting_for == ["more"]

    await join(client, "deaf")
    asking = asyncio.create_task(
        client.ask(Club, "deaf", Complain(), message_id="c", timeout_s=None)
    )
    await until(has_taken_it)
    with pytest.raises(OutcomeUnknown, match=r"no answer in 0\.3 s.*unknown.*message_id='c'"):
        await client.ask(Club, "deaf", Complain(), message_id="c", timeout_s=0.3)
    await client.send(Club, "deaf", Renew())
    with pytest.raises(QuestionUnanswered, match="round 1 took it, and continued without"):
        await asking

    asking = asyncio.create_task(client.ask(Club, "deaf", Complain(), timeout_s=None))
    await until(has_taken_it)
    await client.terminate(Club, "deaf", "it never answers")
    with pytest.raises(QuestionUnanswered, match=r"it is terminat(ing|ed)"):
        await asking
    with pytest.raises(SagalabError, match="is no Question"):
        await client.ask(Club, "deaf", Renew())


async def check_the_ends_of_sagas_that_have_kept_steps(client):
    for id in ("cancelled", "terminated"):
        await join(client, id)
        await client.send(Club, id, Renew())
        assert (await resting(client, id, 2)).kept == ["fee", "fee@r2"]

    await client.cancel(Club, "cancelled", "moved away")
    assert await client.wait(Club, "cancelled") == "cancelled"
    with pytest.raises(SagaCancelled, match="moved away; it keeps fee, fee@r2") as cancelled:
        await client.result(Club, "cancelled")
    assert cancelled.value.kept == ["fee", "fee@r2"]
    assert (await client.terminate(Club, "cancelled", "too late")).verdict == "rejected"

    with pytest.raises(SagalabError, match="give the reason"):
        await client.terminate(Club, "terminated", " ")
    waiting = asyncio.create_task(client.wait(Club, "terminated"))
    assert (await client.terminate(Club, "terminated", "in court")).verdict == "applied"
    assert await waiting == "terminated"
    with pytest.raises(SagalabError, match="was terminated: in court; fee, fee@r2 stands"):
        await client.result(Club, "terminated")
    assert (await client.terminate(Club, "terminated", "again")).verdict == "duplicate"


def check_the_sync_client(settings):
    with SyncClient(settings) as client:
        assert client.ask(Club, Key(card="sync"), ChangePlan(plan="large")) == LARGE
        assert client.terminate(Club, "sync", "enough").verdict == "applied"
        assert client.wait(Club, "sync") == "terminated"
        with pytest.raises(QuestionUnanswered, match="ended as terminated"):
            client.ask(Club, "sync", ChangePlan())


@pytest.mark.simulated
@pytest.mark.parametrize("recipient", ["c-1", Key(card="7")], ids=["by id", "by key"])
async def test_an_early_question_is_answered_once_its_saga_is_there(lab, recipient):
    lab = await lab(**CLUBS)
    client, question = lab.client, ChangePlan(plan="large")
    with pytest.raises(OutcomeUnknown, match="message_id='q'"):
        await client.ask(Club, recipient, question, message_id="q", timeout_s=5)
    asking = asyncio.create_task(client.ask(Club, recipient, question, message_id="q"))
    await client.start(Club, Joined(card="7"), id="c-1")
    assert await asking == LARGE
    await resting(client, "c-1", 2)


@pytest.mark.simulated
async def test_a_question_outlasts_its_coordinator(lab):
    lab = await lab(**CLUBS)
    await join(lab.client, "c-1")
    await lab.stop("coordinator-1")
    asking = asyncio.create_task(lab.client.ask(Club, "c-1", ChangePlan(), timeout_s=None))
    await asyncio.sleep(30)
    await lab.start("coordinator-1")
    assert await asking == LARGE
    await resting(lab.client, "c-1", 2)
