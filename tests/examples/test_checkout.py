"""The checkout example, as a user runs it."""

import asyncio
import sqlite3
import tomllib
from contextlib import closing

import pytest
import tomli_w
from harness import PATIENCE_S, REPOSITORY, until
from running_examples import open_shop

EXAMPLES = REPOSITORY / "examples"
BUYER = {"email": "buyer@example.com", "address": "1 High Street", "card": "good"}
WAIT = {"wait_s": min(PATIENCE_S, 120)}


@pytest.fixture
async def shop(tmp_path):
    async with open_shop(EXAMPLES, tmp_path) as http:
        yield http


async def test_orders_over_http(shop, cli, tmp_path):
    async def place(order, items, wait=WAIT, **changes):
        basket = {"items": items, **BUYER, **changes}
        return await shop.put(f"/orders/{order}", json=basket, params=wait)

    async def place_large(order):
        async def needs_approval():
            return (await shop.get(f"/orders/{order}")).json()["waiting_for"] == ["approval"]

        assert (await place(order, {"piano": 1}, {"wait_s": 0})).status_code == 202
        await until(needs_approval)

    async def decide(order, approved):
        decided = await shop.post(f"/orders/{order}/approval", json={"approved": approved})
        assert decided.status_code == 202
        return await shop.get(f"/orders/{order}", params=WAIT)

    def rows(file, query):
        with closing(sqlite3.connect(tmp_path / ".sagalab" / file)) as db:
            return db.execute(query).fetchall()

    # The van's calls of the webhook are what lets an order complete.
    plain, spare, declined, sold_out, *_ = await asyncio.gather(
        place("plain", {"book": 2, "lamp": 1}),
        place("spare", {"book": 1}, card="expired", spare_card="charges-then-500"),
        place("declined", {"book": 1}, card="expired"),
        place("sold-out", {"book": 1, "vase": 1}),
        place_large("approved"),
        place_large("refused"),
    )
    assert (plain.status_code, len(set(plain.json()["tracking"]))) == (200, 2)
    assert (spare.status_code, spare.json()["status"]) == (200, "completed")
    assert (declined.status_code, sold_out.status_code) == (409, 409)
    assert "the card was declined" in declined.json()["reason"]
    assert "vase is sold out" in sold_out.json()["reason"]

    moved = await shop.post("/orders/approved/address", json={"address": "2 Low Road"})
    assert moved.status_code == 202
    approved, refused = await asyncio.gather(decide("approved", True), decide("refused", False))
    assert (refused.status_code, refused.json()["reason"]) == (409, "not approved")
    labels = dict(rows("labels.db", "SELECT tracking, address FROM labels"))
    assert [labels[number] for number in approved.json()["tracking"]] == ["2 Low Road"]

    assert (await place("plain", {"lamp": 1, "book": 2})).json() == plain.json()
    assert (await shop.get("/orders/plain")).json() == plain.json()
    for request, code in [
        (place("plain", {"book": 3}), 422),
        (place("unlisted", {"yacht": 1}), 422),
        (place("no id", {"book": 1}), 422),
        (shop.get("/orders/unplaced"), 404),
        (shop.post("/orders/unplaced/approval", json={"approved": True}), 404),
        (shop.post("/orders/refused/approval", json={"approved": True}), 409),
        (shop.post("/webhooks/carrier", json={"tracking": min(labels), "depot": "Leeds"}), 202),
        (shop.post("/webhooks/carrier", json={"tracking": "", "depot": "Leeds"}), 422),
    ]:
        answer = await request
        assert answer.status_code == code, (answer.request, answer.text)

    assert sorted(rows("provider.db", "SELECT reference, kind, amount_cents FROM entries")) == [
        ("checkout/approved/capture", "capture", None),
        ("checkout/approved/card", "authorise", 4000_00),
        ("checkout/plain/capture", "capture", None),
        ("checkout/plain/card", "authorise", 100_00),
        ("checkout/refused/card", "authorise", 4000_00),
        ("checkout/refused/card", "void", 4000_00),
        ("checkout/spare/capture", "capture", None),
        ("checkout/spare/spare-card", "authorise", 20_00),
    ]

    async def audited():
        verdict = (await cli("audit", "--json")).json["verdict"]
        return verdict != "undecided" and verdict

    assert await until(audited) == "pass"


async def test_checkouts_settle_under_message_faults_and_kills(cli, tmp_path):
    """The scenario of a thousand, with twenty orders, in a tenth of the time."""
    scenario = tomllib.loads((EXAMPLES / "checkout.toml").read_text())
    scenario["timing"] |= {"timeout": "5s", "card": "5s", "approval": "3s"}
    scenario["timing"] |= {"inquire_after": "200ms", "resend_after": "300ms"}
    for start in scenario["start"]:
        start |= {"count": start["count"] // 50, "rate": 10}
    for timed in (*scenario["send"], *scenario["fault"]):
        if "at" in timed:
            timed["at"] = f"{float(timed['at'].removesuffix('s')) / 10}s"
    # A kill waits for its process to be back, however long that takes. An order that comes after
    # the last kill is due keeps the run going until then.
    scenario["start"][-1]["at"] = "5s"
    (tmp_path / "small.toml").write_text(tomli_w.dumps(scenario))

    ran = await cli("run", "small.toml", "--json", env={"SAGALAB_APP_DIR": str(EXAMPLES)})

    assert (ran.code, ran.json["unmet"], ran.json["audit"]["verdict"]) == (0, [], "pass")
    assert not ran.json["never_fired"]
    assert ran.json["sagas"]["started"] >= sum(start["count"] for start in scenario["start"])
