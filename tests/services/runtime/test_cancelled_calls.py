"""A cancellation meets a call to a provider: `NotNow` and `abandon`, in the simulator."""

import asyncio
from collections import defaultdict

import pytest
from cashier import CHARGE, Bill, Billing, Charged, post

from sagalab.coordinator import Flow, Workflow
from sagalab.lab.histories.calls import troubles
from sagalab.lab.simulation import simulate
from sagalab.services import Effect, NotNow, Participant, Pending, Refused
from sagalab.shared import wall_time


class Provider:
    """A bill's `card` lists how its requests are answered. The last answer is repeated."""

    def __init__(self, *, can_look_up=True, can_abandon=False, **limit):
        self.requests, self.effects, self.approved_at = defaultdict(list), {}, {}
        self.abandoned, self.is_refund_down = set(), False
        self.participant = participant = Participant("cashier")
        lookup = self.look_up if can_look_up else None
        abandon = self.abandon if can_abandon else None
        participant.external(CHARGE, lookup=lookup, abandon=abandon, **limit)(self.charge)
        participant.external_undo(CHARGE)(self.refund)
        participant.ledger(lambda view: list(self.effects.values()))

    async def charge(self, bill, call):
        self.requests[call.saga_id].append("charge")
        answers = bill.card.split()
        answer = answers[min(self.requests[call.saga_id].count("charge"), len(answers)) - 1]
        await asyncio.sleep(0.2)
        if answer == "429":
            return NotNow(retry_after=2)
        if answer == "hangs":
            self.approved_at[call.saga_id] = 0
            self._outcome(call)
            await asyncio.Event().wait()
        if answer == "lost":
            raise TimeoutError
        self.approved_at.setdefault(call.saga_id, wall_time() + float(answer))
        return self._outcome(call)

    async def look_up(self, bill, call):
        self.requests[call.saga_id].append("lookup")
        return self._outcome(call)

    async def abandon(self, bill, call):
        self.requests[call.saga_id].append("abandon")
        await asyncio.sleep(0.2)
        if not isinstance(self._outcome(call), Charged):
            self.abandoned.add(call.saga_id)
        return self._outcome(call)

    async def refund(self, bill, result, call):
        if self.is_refund_down:
            raise ConnectionError("503")
        self.effects[call.saga_id, "refund"] = Effect(call.operation_id, "refund", 500)

    def _outcome(self, call):
        if call.saga_id in self.abandoned:
            return Refused("abandoned")
        if call.saga_id not in self.approved_at:
            return None
        if wall_time() < self.approved_at[call.saga_id]:
            return Pending(retry_after="1h")
        self.effects[call.saga_id, "charge"] = Effect(call.operation_id, "charge", 500)
        return Charged(id="ch")

    def kinds(self, saga_id):
        return [kind for id, kind in self.effects if id == saga_id]


class Final(Workflow, type="final"):
    request: Bill
    operations = (CHARGE,)

    async def run(self, flow: Flow) -> None:
        await flow.step("charge", CHARGE, self.request, point_of_no_return=True)


def play(provider, story, saga=Billing, **options):
    async def audited(lab):
        await story(lab)
        assert (await lab.audit())["verdict"] == "pass"

    simulate([saga, provider.participant], audited, **options)


async def status(lab, saga_id, saga=Billing):
    return (await lab.client.get(saga, saga_id)).status


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("can_look_up", [False, True])
def test_a_cancel_fences_a_call_only_if_every_attempt_has_said_not_now(restart, can_look_up):
    provider = Provider(can_look_up=can_look_up)

    async def story(lab):
        await lab.client.start(Final, Bill(card="429 " * 5 + "0"), id="idle")
        await lab.client.start(Final, Bill(card="lost " + "429 " * 4 + "0"), id="unknown")
        await lab.advance("3s")
        if restart:
            await lab.restart("cashier")
        for saga_id in ("idle", "unknown"):
            await lab.client.cancel(Final, saga_id)
        await lab.advance("30s")
        assert (await status(lab, "idle", Final), provider.kinds("idle")) == ("cancelled", [])
        assert await status(lab, "unknown", Final) == "completed"
        # A record that is older than its process could be from a backup.
        assert ("lookup" in provider.requests["idle"]) == (restart and can_look_up)

    play(provider, story, Final)


def test_an_attempt_that_a_crash_cuts_off_may_have_charged():
    provider = Provider(can_look_up=False)

    async def story(lab):
        await lab.client.start(Billing, Bill(card="429 hangs 429 429 429 0"), id="b")
        await lab.advance("5s")
        await lab.crash("cashier")
        await lab.client.cancel(Billing, "b")
        await lab.advance("30s")
        assert (await status(lab, "b"), provider.kinds("b")) == ("cancelled", ["charge", "refund"])

    play(provider, story)


def test_a_cancel_fences_a_call_that_waits_for_its_turn_and_refunds_go_first():
    provider = Provider(rate="1/10s")

    async def story(lab):
        for number in range(9):
            await lab.client.start(Billing, Bill(card="0"), id=f"b-{number}")
        await lab.client.cancel(Billing, "b-0")
        await lab.client.cancel(Billing, "b-5")
        await lab.advance("25s")
        assert [await status(lab, id) for id in ("b-0", "b-5")] == ["cancelled"] * 2
        assert provider.kinds("b-0") == ["charge", "refund"]
        await lab.advance("2m")
        assert len(provider.requests) == 8 and "b-5" not in provider.requests

    play(provider, story)


@pytest.mark.parametrize("seed", range(3))
def test_not_now_and_abandon_race_a_success(seed):
    """The moment of success moves across that of the cancellation, so each side wins some races."""
    provider = Provider(can_abandon=True, can_look_up=bool(seed))
    cards = {f"pending-{n}": f"{1.5 + n / 8}" for n in range(16)}
    cards |= {f"busy-{n}": "429 0" for n in range(16)}

    async def bill(lab, saga_id):
        await lab.client.start(Billing, Bill(card=cards[saga_id]), id=saga_id)
        is_busy, number = saga_id.startswith("busy"), int(saga_id.partition("-")[2])
        await asyncio.sleep(0.5 + number / 10 if is_busy else 1.5)
        await lab.client.cancel(Billing, saga_id)

    async def story(lab):
        await asyncio.gather(*(bill(lab, saga_id) for saga_id in cards))
        await lab.advance("25s")
        assert {await status(lab, saga_id) for saga_id in cards} == {"cancelled"}
        for kind in ("pending", "busy"):
            found = {tuple(provider.kinds(id)) for id in cards if id.startswith(kind)}
            assert found == {(), ("charge", "refund")}

    play(provider, story, seed=seed, faults=[{"do": "duplicate", "on": "*", "probability": 0.3}])


@pytest.mark.simulated
async def test_a_3d_secure_payment_is_approved_or_abandoned(lab):
    shop = await lab(
        app="cashier:app", start=[{"type": "billing", "count": 0}], timing={"timeout": "1h"}
    )
    for saga_id in ("approved", "left"):
        await shop.client.start(Billing, Bill(card="3ds"), id=saga_id)
    await asyncio.sleep(3)
    provider = (shop.dir / "requests").read_text().split()[1]
    await post(f"{provider}/approve", {"reference": "billing/approved/charge"})
    await shop.client.cancel(Billing, "left")
    await shop.saga("approved", status="completed")
    await shop.saga("left", status="cancelled")
    assert (await post(f"{provider}/approve", {"reference": "billing/left/charge"}))[0] == 402
    assert (await shop.settle())["verdict"] == "pass"


def test_a_compensation_tells_the_error_of_its_last_attempt():
    provider = Provider()
    provider.is_refund_down = True

    async def story(lab):
        await lab.client.start(Billing, Bill(card="0"), id="b")
        await lab.client.cancel(Billing, "b")
        await lab.advance("10s")
        assert troubles(await lab._lab.view.find("b")) == {"refund": "ConnectionError: 503"}
        provider.is_refund_down = False
        await lab.advance("1m")
        assert await status(lab, "b") == "cancelled"

    play(provider, story)
