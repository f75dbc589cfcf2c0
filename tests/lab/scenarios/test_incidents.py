"""Failures that people have reported of other systems, retold for the purchase saga.

Stories share a lab, each with a purchase of its own. Every timeout is held until its story lets
it in, so the order of events is the same on any machine.
"""

from itertools import pairwise

import pytest
from harness import shorten_duplicate_window, until

from sagalab.lab.audit.rules import audit
from sagalab.lab.status.status import holder_status
from sagalab.services.runtime import queries as participant_queries

TIMING = {"timeout": "10ms", "inquire_after": "100ms", "escalate_after": "500ms"}


class Story:
    def __init__(self, lab, saga_id):
        self.lab, self.id = lab, saga_id

    async def fault(self, do, **keys):
        return (await self.lab.fault(do, saga=self.id, **keys)).number

    async def begin(self):
        self.timeout = await self.fault("hold", on="timeout")
        await self.lab.purchase()

    async def fired(self, rule, times=1):
        def has_fired():
            firings = self.lab.view.firings()
            return sum(f.number == rule and not f.ended for f in firings) >= times

        await until(has_fired)

    async def end(self, rule):
        """Clear a rule, once it has fired."""
        await self.fired(rule)
        await self.lab.heal(rule)

    async def history(self, event, times=1):
        """The rows of this event, once there are so many."""

        async def rows():
            found = [r for r in (await self.lab.saga(self.id))["history"] if r["event"] == event]
            return found if len(found) >= times else None

        return await until(rows)

    async def effects(self, participant):
        books = await self.lab.view.ask_participant(
            participant, participant_queries.books(prefix=f"purchase/{self.id}/")
        )
        return sorted(effect[1] for effect in books["effects"])

    async def settles_as(self, status):
        findings = await self.lab.settle()
        assert findings["verdict"] == "pass", findings
        assert (await self.lab.saga(self.id))["status"] == status


async def charge_on_a_cancelled_order(story):
    stock = await story.fault("hold", on="reservation.*")
    paid = await story.fault("hold", on="payment.succeeded", until="timeout")
    await story.fault("duplicate", on="payment.succeeded")
    await story.begin()
    await story.fired(stock)
    await story.fired(paid)
    await story.end(story.timeout)

    verdicts = [row["verdict"] for row in await story.history("payment.succeeded", 2)]
    assert verdicts[:2] == ["late", "duplicate"]
    await story.history("refund.confirmed")
    saga = await story.lab.saga(story.id)
    assert (saga["status"], saga["waiting_for"]) == ("cancelling", ["reservation"])

    await story.end(stock)
    await story.settles_as("cancelled")
    assert await story.effects("payment") == ["charge", "refund"]


async def undo_overtakes_action(story):
    await story.fault("hold", on="reserve", until="reservation.failed")
    await story.begin()
    await story.end(story.timeout)

    await story.settles_as("cancelled")
    answer, refusal, *_ = await story.history("reservation.failed", 2)
    assert (answer["note"], refusal["verdict"]) == ("never received", "duplicate")
    assert await story.effects("reservation") == []


async def timeout_after_the_reply(story):
    paid = await story.fault("hold", on="payment.succeeded")
    await story.begin()
    await story.fired(story.timeout)
    await story.end(paid)
    await story.lab.saga(story.id, status="completed")
    await story.end(story.timeout)

    assert [row["verdict"] for row in await story.history("timeout")] == ["rejected"]
    await story.settles_as("completed")
    assert await story.effects("payment") == ["charge"]


async def effect_outside_the_transaction(story):
    crash = await story.fault("crash", process="payment", point="after-gateway", lasts="10m")
    await story.begin()
    await story.fired(crash)
    await story.end(story.timeout)
    saga = await story.lab.saga(story.id, escalated=True)
    assert "payment" in saga["unknown"]
    assert await story.effects("payment") == ["charge"]

    await story.end(crash)
    await story.settles_as("cancelled")
    history = (await story.lab.saga(story.id))["history"]
    assert "payment.failed" not in [row["event"] for row in history]
    assert await story.effects("payment") == ["charge", "refund"]


async def unknown_marked_failed(story):
    silence = await story.fault("drop", on="payment.*")
    await story.begin()
    await story.fired(silence)
    await story.end(story.timeout)
    await story.fired(silence, times=3)

    saga = await story.lab.saga(story.id, escalated=True, waiting_for=["payment"])
    assert (saga["status"], saga["at_risk_cents"]) == ("cancelling", 2500)
    findings = await audit(story.lab.view)
    assert (findings["verdict"], findings["exposure"]) == ("undecided", "25.00")

    await story.end(silence)
    await story.settles_as("cancelled")
    assert await story.effects("payment") == ["charge", "refund"]
    assert not (await story.lab.saga(story.id))["escalated"]


async def undo_that_keeps_failing(story):
    refunds = await story.fault("decline", on="refund")
    await story.fault("decline", on="reserve")
    await story.fault("hold", on="reservation.failed", until="payment.succeeded")
    await story.begin()
    await story.history("refund.failed", 5)

    saga = await story.lab.saga(story.id, escalated=True)
    assert (saga["status"], saga["waiting_for"]) == ("cancelling", ["refund"])
    deadlines = await story.history("inquire_after", 4)
    resent = [row["time"] for row in deadlines if row["verdict"] == "applied"]
    waits = [later - earlier for earlier, later in pairwise(resent)]
    assert all(wait >= 0.99 * least for wait, least in zip(waits, (0.2, 0.4, 0.32), strict=False))
    assert await story.effects("payment") == ["charge"]

    await story.end(refunds)
    await story.settles_as("cancelled")
    assert await story.effects("payment") == ["charge", "refund"]


async def tell(lab, *stories):
    for number, story in enumerate(stories, 1):
        await story(Story(lab, f"p-{number}"))
        await lab.heal()


@pytest.mark.simulated
async def test_messages_that_race_the_timeout(lab):
    stories = (charge_on_a_cancelled_order, undo_overtakes_action, timeout_after_the_reply)
    await tell(await lab(timing=TIMING), *stories)


@pytest.mark.simulated
async def test_payment_that_is_dead_silent_or_unwilling(lab):
    stories = (effect_outside_the_transaction, unknown_marked_failed, undo_that_keeps_failing)
    await tell(await lab(timing=TIMING), *stories)


async def commands(lab, participant, **changes):
    """Change a participant's stream of commands, and tell how many it has ever stored."""
    info = await lab.broker.js.stream_info(lab.broker.names.commands(participant).stream)
    if changes:
        await lab.broker.js.update_stream(info.config.evolve(**changes))
    return info.state.last_seq


async def one_queue_refuses(story):
    lab = story.lab
    stored = await commands(lab, "payment")
    await commands(lab, "reservation", max_msg_size=1)
    await lab.purchase()

    async def refused():
        status = await holder_status(lab.broker, "purchase")
        return status if "refuses" in (status["problem"] or "") else None

    async def charge_has_left():
        return await commands(lab, "payment") == stored + 1

    assert "reservation" in (await until(refused))["problem"]
    await until(charge_has_left)

    await commands(lab, "reservation", max_msg_size=-1)
    await story.settles_as("completed")


async def duplicate_past_the_window(story):
    stored = await commands(story.lab, "payment")
    await story.fault(
        "crash", process="coordinator", point="after-publish", on="charge", lasts="1s"
    )
    await story.lab.purchase()

    await story.settles_as("completed")

    async def has_stored_both_sendings():
        return await commands(story.lab, "payment") == stored + 2

    await until(has_stored_both_sendings)
    assert await story.effects("payment") == ["charge"]


async def test_the_outbox_against_a_broker_that_refuses_and_forgets(lab):
    lab = await lab(timing={"lease": "1s"})
    await shorten_duplicate_window(lab.broker, lab.broker.names.commands("payment").stream)
    await tell(lab, one_queue_refuses, duplicate_past_the_window)
