"""Workflows in the commands and on the pages, on a real lab."""

import asyncio
import json
import re

import pytest
from browsing import browsing, do
from harness import until

from sagalab.coordinator.storage import queries
from sagalab.lab.traces.trace import load_trace

KEYS = [f"s-{n}" for n in range(30)]
PERFORMERS = ["ada", "bo", "cy", "di", "ed", "flo"]
ADA = "festival:f-1:ada"


async def start(lab, saga_type, saga_id, **data):
    saga = lab.view.app.sagas[saga_type]
    request = saga.definition.starters[0].model(**data)
    # A start that parks gets no verdict, so this does not wait for one.
    await lab.client.start(saga, request, id=saga_id, timeout_s=1 if saga_type == "loan" else None)


@pytest.mark.timeout(300)
async def test_workflows_are_shown_and_operated(lab, tmp_path):
    lab = await lab(
        app="troubled_workflows:app",
        start=[
            {"type": name, "count": 0} for name in ("festival", "stocktaking", "raffle", "loan")
        ],
        timing={"timeout": "1h", "inquire_after": "1h", "resume_after": "1h"},
        fault=[
            {"do": "hold", "on": "hire.succeeded", "saga": "s-1"},
            {"do": "hold", "on": "unhire", "saga": "s-1"},
        ],
    )
    festival = {"things": KEYS, "performers": PERFORMERS, "payer": "nobody"}
    await start(lab, "festival", "f-1", **festival, needs_permit=True)
    await start(lab, "stocktaking", "s-1", count=len(KEYS), in_parallel=True)
    await start(lab, "raffle", "r-1", count=0)
    await start(lab, "loan", "l-1", title="breaks the start")
    await until(lambda: count(lab, waiting_for="permit"))
    async with browsing(lab.view) as http:
        await check_a_family(lab, http, tmp_path)
        await check_more_steps_than_a_standing_lists(lab, http)
        await check_parked_sagas(lab, http)


async def count(lab, **filters):
    return (await lab.view.sagas(queries.sagas(**filters)))["total"]


async def check_a_family(lab, http, tmp_path):
    page = (await http.get("/sagas/festival/f-1")).text
    assert re.findall(r'<option value="(\w+)">', page) == ["permit"]
    assert "/sagas/act/festival%3Af-1%3Aflo" in page
    assert 'href="/sagas/festival/f-1"' in (await http.get(f"/sagas/act/{ADA}")).text
    permit = {"type": "festival", "id": "f-1", "message": "permit"}
    assert "data: " in (await do(http, "send", **permit, data="{"))["error"]
    assert "granted" in (await do(http, "send", **permit, data='{"granted": 7}'))["error"]
    assert await do(http, "send", **permit) == {"said": "f-1: applied, now pending"}
    await until(lambda: count_is(lab, 1 + len(PERFORMERS), status="completed"))
    assert "has ended" in (await do(http, "send", **permit))["error"]

    shown = (await lab.cli("show", "f-1")).out
    assert re.search(r"s-0 and 29 alike +hire +succeeded", shown)
    assert re.search(r"fee +pay +failed +pay.failed at \d+, no funds", shown)
    assert re.search(r"permit +receive permit +received", shown)
    assert re.search(r"press +notify tell +(being sent|delivered)", shown)
    assert f"Result: {json.dumps(PERFORMERS)}" in shown

    ours, childs = [await load_trace(lab.view, saga_id) for saga_id in ("f-1", ADA)]
    assert ours["trace_id"] == childs["trace_id"] and ours["family"] == childs["family"]
    ids = {span["span_id"] for span in childs["spans"]}
    assert sum(span["parent_id"] not in ids for span in childs["spans"]) == 1
    hired = [
        (span["saga"], span["attributes"]["saga.step"])
        for span in childs["spans"]
        if span["name"] == "process hire"
    ]
    rooms = [(f"festival:f-1:{name}", "room") for name in PERFORMERS]
    assert {*hired} == {*(("f-1", key) for key in KEYS), *rooms}

    files = {form: tmp_path / f"trace.{form}" for form in ("html", "mermaid", "otlp")}
    await lab.cli("trace", ADA, *(part for f in files for part in (f"--{f}", files[f])))
    html, mermaid, otlp = (path.read_text() for path in files.values())
    assert '<a href="#s2">festival f-1</a>' in html
    assert "as festival f-1" in mermaid and "hire (room, succeeded)" in mermaid
    assert mermaid.count(": hire (s-") == 1 and all(f'"{key}"' in otlp for key in KEYS)


async def count_is(lab, wanted, **filters):
    return await count(lab, **filters) == wanted


async def check_more_steps_than_a_standing_lists(lab, http):
    saga = await lab.saga("s-1", unknown=sorted(KEYS), waiting_for=sorted(KEYS))
    listed = await lab.cli("list", "--waiting-for", "s-9", "--json")
    assert [one["id"] for one in listed.json["sagas"]] == ["s-1"]
    assert not any(
        "more" in n
        for n in (await lab.view.ask_saga("stocktaking", queries.names()))["waiting_for"]
    )

    # The last key in the alphabet stays unknown. No earlier row of the history names it.
    form = {"type": "stocktaking", "id": "s-1", "evidence": "seen", "result": "{}"}
    rulings = [f"{key} succeeded" for key in sorted(KEYS)[:-1]]
    await asyncio.gather(*(do(http, "resolve", **form, ruling=r, confirmed="yes") for r in rulings))
    await lab.saga("s-1", unknown=["s-9"])
    since = await lab.view.ask_saga("stocktaking", queries.oldest_unknown())
    assert since == saga["history"][0]["committed"]

    await lab.client.cancel("stocktaking", "s-1")
    await lab.heal(1)
    await lab.saga("s-1", due=["unhire"] * len(KEYS))
    options = re.findall(r"<option>(.*?)<", (await http.get("/sagas/stocktaking/s-1")).text)
    assert options == [f"{key} confirmed" for key in KEYS]
    ruling = ("--step", "S-9", "--outcome", "confirmed", "--evidence", "returned")
    assert (await lab.cli("resolve", "s-1", *ruling)).code == 0
    calls = (await lab.saga("s-1"))["workflow"]["calls"]
    assert [call["key"] for call in calls if call["state"] == "undone"] == ["s-9"]


async def check_parked_sagas(lab, http):
    await until(lambda: count_is(lab, 2, parked=True))
    function, record = [(await http.get(f"/sagas/{s}")).text for s in ("raffle/r-1", "loan/l-1")]
    assert "Its function was parked" in function and "ZeroDivisionError" in function
    assert "Skip the record" not in function and "Cancel…" in function
    assert "Parked on loan.requested" in record and "no such shelf" in record
    assert "Skip the record" in record and "Cancel…" not in record
    assert "It has not started" in (await http.get("/sagas/loan/l-1/report")).text
    raffle = {"type": "raffle", "id": "r-1"}
    assert "still parked, in its function" in (await do(http, "unpark", **raffle))["said"]
    await do(http, "cancel", **raffle, confirmed="yes")
    await lab.saga("r-1", status="cancelled", parked=None)
