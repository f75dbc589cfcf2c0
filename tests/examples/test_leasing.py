"""The leasing example, as a user runs it."""

import asyncio
import re
import sqlite3
from contextlib import closing

import pytest
from harness import REPOSITORY, until
from running_examples import open_site

HOUR_S = 3600
DEPOSIT, RETURNED = ("charge", 500_00), ("refund", 500_00)
BICYCLE, CAR = ("charge", 30_00), ("charge", 400_00)


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
async def site(request, tmp_path, monkeypatch):
    if request.param == "postgres":
        url = request.getfixturevalue("postgres").new_database()
        monkeypatch.setenv("SAGALAB_DATABASE_URL", url)
    async with open_site("leasing", REPOSITORY / "examples", tmp_path) as http:
        await http.get("/")
        http.headers["X-CSRFToken"] = http.cookies["csrftoken"]
        yield http


async def test_each_way_out_of_a_lease_accounts_for_its_deposit(site, cli, tmp_path):
    async def sign_up(month_s=HOUR_S, **changes):
        form = {"customer": "Ada", "plan": "bicycle", "seconds_in_a_month": month_s}
        form |= {"deposit_card": "webhook", "rent_card": "good", **changes}
        return (await site.post("/", data=form)).headers["location"].rpartition("/")[2]

    async def sees(lease, words):
        async def has_them():
            await asyncio.sleep(0.2)  # Five stories ask at once, and a page is not free.
            page = (await site.get(f"/leases/{lease}")).text
            return words in " ".join(re.sub("<[^>]*>", "", page).split())

        await until(has_them)

    async def run(*arguments):
        ran = await cli(*arguments)
        assert ran.code == 0, ran

    def at_provider(query, *parameters):
        with closing(sqlite3.connect(tmp_path / ".sagalab" / "provider.db")) as db:
            return db.execute(query, parameters).fetchall()

    def payments(lease):
        query = "SELECT kind, amount_cents FROM entries WHERE reference LIKE ? ORDER BY rowid"
        return at_provider(query, f"%{lease}%")

    async def changes_plan_and_leaves():
        await sees(lease := await sign_up(), "month 1 paid")
        # The rent followed before a look-up could tell of the deposit, so the webhook told of it.
        query = "SELECT time, pending_until FROM entries WHERE reference LIKE ? ORDER BY rowid"
        deposit, rent = at_provider(query, f"%{lease}%")
        assert rent[0] < deposit[1]
        answer = await site.post(f"/leases/{lease}/plan/car")
        assert "From month 2 your rent is 400.00" in answer.text
        await sees(lease, "Ada, car")
        await site.post(f"/leases/{lease}/leave")
        await sees(lease, "is ended")
        assert payments(lease) == [DEPOSIT, BICYCLE, RETURNED]
        assert "The plan stays" in (await site.post(f"/leases/{lease}/plan/scooter")).text

    async def is_declined():
        await sees(lease := await sign_up(rent_card="expired"), "is ended")
        await sees(lease, "the card was declined")
        assert payments(lease) == [DEPOSIT, RETURNED]

    async def withdraws():
        await sees(lease := await sign_up(deposit_card="3ds"), "is awaiting the deposit")
        await site.post(f"/leases/{lease}/leave")
        await sees(lease, "is cancelled")
        assert payments(lease) == []

    async def is_cancelled_in_a_later_month():
        lease = await sign_up(month_s=4, plan="car", rent_card="charges-then-500")
        await sees(lease, "month 2 paid")
        await run("cancel", lease)
        await sees(lease, "is cancelled")
        assert payments(lease)[:3] == [DEPOSIT, CAR, CAR]
        assert payments(lease).count(RETURNED) == 1

    async def is_terminated():
        await sees(lease := await sign_up(), "month 1 paid")
        await run("terminate", lease, "--reason", "a court order")
        await sees(lease, "is terminated")
        await sees(lease, "We still hold the deposit")
        assert payments(lease) == [DEPOSIT, BICYCLE]

    await asyncio.gather(
        changes_plan_and_leaves(),
        is_declined(),
        withdraws(),
        is_cancelled_in_a_later_month(),
        is_terminated(),
    )

    await run("fault", "add", "drop", "--on", "open")
    await site.post(f"/leases/{(unopened := await sign_up())}/leave")
    await sees(unopened, "is cancelled")

    assert "This field is required" in (await site.post("/", data={"plan": "car"})).text
    assert (await site.post("/leases/unsigned/leave")).status_code == 404
    assert (await site.post("/webhooks/cards/wrong", json={})).status_code == 404

    async def audited():
        audit = (await cli("audit", "--json")).json
        return audit["verdict"] != "undecided" and audit

    audit = await until(audited)
    assert (audit["verdict"], audit["violations"]) == ("pass", [])
