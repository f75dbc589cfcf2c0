"""The inspector's pages and controls over HTTP, on a real lab."""

import re

import pytest
from browsing import browsing, do
from harness import until

from sagalab.coordinator.storage import queries
from sagalab.lab.reading.view import open_view
from sagalab.lab.serve.listening import listen
from sagalab.shared import SagalabError, Settings

TOKEN = "sixteen-characters"


async def listed(http, query):
    return re.findall(r'href="/sagas/purchase/([^"]+)"', (await http.get(f"/sagas?{query}")).text)


async def test_controls_ask_first_and_act(lab):
    lab = await lab(timing={"inquire_after": "1h"})
    async with browsing(lab.view) as http:
        assert await do(http, "purchase", amount="5", count="60") == {
            "said": "p-1 to p-60: 60 applied"
        }
        await lab.settle()
        first, second = await listed(http, ""), await listed(http, "page=2")
        assert (len(first), len({*first, *second})) == (50, 60)
        assert sorted(await listed(http, "search=p-6")) == ["p-6", "p-60"]

        await do(http, "add-fault", do="hold", on="payment.succeeded")
        await do(http, "purchase", amount="5", count="1")
        await lab.saga("p-61", waiting_for=["payment"])
        assert await listed(http, "status=pending&waiting_for=payment") == ["p-61"]
        saga = {"type": "purchase", "id": "p-61"}
        assert (await do(http, "cancel", **saga))["question"] == "Cancel p-61?"
        assert (await lab.saga("p-61"))["status"] == "pending"
        await until(lambda: lab.view.firings())
        await do(http, "cancel", **saga, confirmed="yes", reason="<b>no</b>\x1b[2J\u202e")
        assert (
            "&lt;b&gt;no&lt;/b&gt;\\x1b[2J\\u202e" in (await http.get("/sagas/purchase/p-61")).text
        )
        assert (await do(http, "retry", **saga))["said"] == "p-61: applied, now cancelling"
        assert "Cleared: hold payment.succeeded" in (await do(http, "clear-faults"))["said"]
        await lab.settle()
        assert await listed(http, "late=on") == ["p-61"]

        preview = await do(http, "reset", type="purchase", to="0")
        assert "of 61 sagas run again" in preview["details"][0]
        assert await lab.view.ask_saga("purchase", queries.actions()) == []
        await do(http, "reset", type="purchase", to="0", confirmed="yes", reason="a drill")
        assert "a drill" in (await http.get("/operate")).text
        assert (await lab.settle())["verdict"] == "pass"

        await do(http, "add-fault", do="raise", on="payment.succeeded", saga="p-62")
        await do(http, "purchase", amount="5", count="1")
        at = (await lab.status(when=lambda status: status["stall"]))["stall"]["position"]
        assert f"Skip record {at}…" in (await http.get("/")).text
        assert "question" in await do(http, "skip", type="purchase", at=at)
        await do(http, "skip", type="purchase", at=at, confirmed="yes")
        await lab.saga("p-62", skipped=True)
        assert "skipped confirmed" in (await http.get("/sagas/purchase/p-62")).text
        assert await do(http, "resubmit", type="purchase") == {"said": "Resubmitted 0."}

        assert "question" in await do(http, "add-fault", do="pause", process="payment")
        await do(http, "add-fault", do="pause", process="payment", confirmed="yes")
        await until(lambda: lab.children["payment"].paused)
        assert "no answer" in (await http.get("/")).text
        await do(http, "release-faults")
        await until(lambda: not lab.children["payment"].paused)

        await lab.client.cancel("purchase", "not-yet")
        assert "orphan" in (await http.get("/sagas/purchase/not-yet")).text

        for control, form, cause in [
            ("purchase", {"amount": "1,5", "count": "1"}, "amount: '1,5' is not an amount"),
            ("purchase", {"amount": "1", "count": "5001"}, "from 1 to 5,000"),
            ("purchase", {"amount": "1", "count": "x"}, "count: 'x' is not a whole number"),
            ("add-fault", {"do": "delay", "on": "charge"}, "delay needs `by`"),
            ("add-fault", {"do": "drop", "on": "chrage"}, "did you mean 'charge'"),
            ("resolve", {**saga, "ruling": "payment failed"}, "evidence must be given"),
            ("resolve", {**saga, "ruling": "payment failed", "evidence": "x"}, "nobody disputes"),
            ("resolve", {"evidence": "x" * 70_000}, "at most 64 KiB"),
            ("reset", {"type": "purchas", "to": "0"}, "did you mean 'purchase'"),
        ]:
            assert cause in (await do(http, control, **form))["error"]


async def test_a_finished_naive_run_shows_its_harm_to_those_who_may_look(cli, tmp_path):
    assert (await cli("run", "late-payment", "--policy", "naive", "--dir", "run")).code == 1
    async with open_view(Settings(dir=tmp_path / "run")) as view:
        async with browsing(view) as http:
            page = (await http.get("/sagas/purchase/p-1")).text
            assert (
                "<b>charged 25.00</b>, and the coordinator still has payment as <b>failed" in page
            )

            async def is_audited():
                return "cancelled, but an effect stands" in (await http.get("/")).text

            await until(is_audited)
            assert "<form" not in (await http.get("/")).text.partition("<dialog")[0]
            assert "not running" in (await do(http, "clear-faults"))["error"]
            for path, code in [
                ("/sagas/purchase/p-2", 404),
                ("/nothing", 404),
                ("/sagas/purchase/%3Cb%3E", 400),
                ("/sagas?status=canceled", 400),
                ("/sagas?page=x", 400),
                ("/sagas?page=999999999999999999", 200),
                ("/sagas/purchase/p-1/report", 200),
            ]:
                assert (await http.get(path)).status_code == code, path
            assert "<b>x" not in (await http.get('/sagas?search="><b>x')).text

            for headers in (
                {"Host": "shop.example"},
                {"Host": "["},
                {"Origin": "http://shop.example"},
                {"Origin": "http://127.0.0.1:1"},
                {"Origin": "null"},
            ):
                assert (await http.get("/", headers=headers)).status_code == 403
                assert (await http.post("/do/retry", headers=headers)).status_code == 403
            with pytest.raises(SagalabError, match=r"cannot listen on .*in use"):
                listen("127.0.0.1", http.base_url.port)

        async with browsing(view, token=TOKEN, names=["Lab.example"]) as http:
            del http.headers["Authorization"]
            for path in ("/", "/?token=wrong", "/?token=é", "/sagas/purchase/p-1/report"):
                assert (await http.get(path)).status_code == 401
            assert (await http.post("/do/retry")).status_code == 401
            assert (await http.get("/healthz", headers={"Host": "lab.example"})).status_code == 200
            entered = await http.get(f"/sagas?late=on&token={TOKEN}", follow_redirects=True)
            assert (entered.status_code, entered.url.query) == (200, b"late=on")
