"""An operator's commands and buttons for schedules, on real processes."""

import re

import pytest
from browsing import browsing, do
from harness import until

from sagalab.lab.status.schedules import list_schedules


@pytest.mark.broker
async def test_an_operator_lists_pauses_resumes_and_starts_schedules(lab):
    lab = await lab(app="scheduled:app")

    async def latest(name):
        found = {one["name"]: one for one in await list_schedules(lab.view)}
        return name in found and [run["outcome"] for run in found[name]["recent"]][-1:]

    async def until_latest(name, *outcome):
        async def matches():
            return await latest(name) == [*outcome]

        await until(matches)

    await until_latest("payouts")
    await until_latest("ticks")
    assert "is paused." in (await lab.cli("schedule", "pause", "payouts")).out
    started = await lab.cli("schedule", "start", "payouts", "--due", "2020-07-01T02:00")
    assert "for 2020-07-01T02:00:00+02:00" in started.out
    await until_latest("payouts", "ended as completed")
    listed = (await lab.cli("schedule", "list", "payouts")).out
    assert re.search(r"payouts +payout +0 0 29 2 \* Europe/Berlin +paused", listed)
    assert "payouts-2020-07-01T00:00:00Z" in listed
    assert [saga["id"] for saga in (await lab.cli("list", "--json")).json["sagas"]] == [
        "payouts-2020-07-01T00:00:00Z"
    ]
    assert "schedule" in (await lab.cli("show", "payouts-2020-07-01T00:00:00Z")).out
    assert "no schedule 'payout'" in (await lab.cli("schedule", "pause", "payout")).error
    assert "is not a time" in (await lab.cli("schedule", "start", "ticks", "--due", "noon")).error

    async with browsing(lab.view) as http:
        resumed = await do(http, "schedule", name="payouts", action="resume")
        assert resumed == {"said": "payouts goes on with its next time."}
        form = {"name": "ticks", "action": "start", "due": "1999-01-01"}
        assert "Start a saga of ticks" in (await do(http, "schedule", **form))["question"]
        await do(http, "schedule", **form, confirmed="yes")
        await until_latest("ticks", "failed")
        page = (await http.get("/operate")).text
        assert "LookupError: &lt;b&gt;no rates" in page
        assert "Pause: payouts" in page
        assert (await http.get("/sagas/payout/payouts-2020-07-01T00:00:00Z")).status_code == 200
        checked = await lab.cli("status", "--check")
        assert checked.code == 1
        assert "the schedule ticks has started nothing for 1 time" in checked.out
        await do(http, "schedule", name="ticks", action="dismiss", confirmed="yes")
    assert (await lab.cli("status", "--check")).code == 0
    assert (await lab.settle())["verdict"] == "pass"
