"""`simulate`, as users' tests call it."""

import asyncio
import sqlite3
from datetime import UTC, datetime, timedelta

import pytest
from tenancies import COLLECT, Rent, Signed, Tenancy, bank_of, collected

from sagalab.coordinator import Flow, Workflow
from sagalab.lab.simulation import simulate
from sagalab.services import Call, Participant
from sagalab.shared import SagalabError, wall_time

DAY_S = 86400
bank = bank_of()
APP = [Tenancy, bank]


def days(directory, began):
    """The day of each collection, to the second."""
    return [round(time - began.timestamp()) / DAY_S for time in collected(directory)]


async def sign(lab, id="t-1", months=1):
    await lab.client.start(Tenancy, Signed(months=months), id=id)
    return lab.now


def test_scattered_timers_each_fire_at_their_time_in_spite_of_a_crash(tmp_path):
    async def story(lab):
        due = []
        for number in range(5):
            signed = await sign(lab, f"t-{number}", months=12)
            due += [(signed.timestamp() + month * 30 * DAY_S, month) for month in range(1, 13)]
            await lab.advance("25h")
        await lab.advance("350d")
        before = await lab.client.get(Tenancy, "t-0")
        await lab.crash("coordinator")
        await lab.advance(timedelta(days=10))
        return due, before, await lab.client.get(Tenancy, "t-4"), await lab.audit()

    due, before, after, audit = simulate(APP, story, seed=1, directory=tmp_path)
    assert (before.status, after.status, audit["verdict"]) == ("pending", "completed", "pass")
    # A month's timer starts once the last rent is in, so each adds a few trips to the broker.
    for time, (due_time, month) in zip(collected(tmp_path), sorted(due), strict=True):
        assert abs(time - due_time) < 0.02 * month


def test_what_is_due_at_the_end_of_an_advance_has_happened_and_nothing_later():
    async def story(lab):
        began = await sign(lab)
        await lab.advance("29d23h59m50s")
        early = await lab.client.get(Tenancy, "t-1")
        await lab.advance("10s")
        return began, lab.now, early, await lab.client.get(Tenancy, "t-1")

    leap_day = datetime(2028, 2, 29, tzinfo=UTC)
    began, ended, early, due = simulate(APP, story, begins=leap_day)
    assert (began.date(), early.status, due.status) == (leap_day.date(), "pending", "completed")
    assert (ended - began).total_seconds() == pytest.approx(30 * DAY_S, abs=0.5, rel=0)


def test_a_process_stays_down_for_as_long_as_the_story_or_a_fault_says(tmp_path):
    async def story(lab):
        began = await sign(lab, months=2)
        await lab.crash("coordinator", stays_down=True)
        await lab.advance("33d")
        await lab.restart("coordinator")
        await lab.advance("40d")
        return began

    outage = {"do": "crash", "process": "coordinator", "at": "60d", "for": "5d"}
    began = simulate(APP, story, faults=[outage], directory=tmp_path)
    assert days(tmp_path, began) == pytest.approx([33, 65], abs=1e-3)


@pytest.mark.parametrize(
    ("rule", "day"),
    [
        ({"do": "delay", "on": "timer.*", "by": "2d"}, 32),
        ({"do": "hold", "on": "timer.*", "at": "29d", "for": "2d"}, 31),
        ({"do": "pause", "process": "coordinator", "at": "29d", "for": "2d"}, 31),
        ({"do": "partition", "process": "coordinator", "at": "29d", "for": "2d"}, 31),
        ({"do": "crash", "process": "broker", "at": "29d", "for": "2d"}, 31),
    ],
    ids=lambda value: value["do"] if isinstance(value, dict) else "",
)
def test_a_leap_counts_for_a_faults_times(tmp_path, rule, day):
    async def story(lab):
        began = await sign(lab)
        await lab.advance("40d")
        return began

    began = simulate(APP, story, faults=[rule], directory=tmp_path)
    assert days(tmp_path, began) == pytest.approx([day], abs=5e-4)


def test_no_leap_times_out_a_slow_provider_or_outruns_one_that_is_down():
    provider = Participant("bank", options=["down_until"])
    done = []

    @provider.resource
    async def stand_in(service):
        yield service.settings.options["down_until"]

    @provider.external(COLLECT)
    async def collect(rent: Rent, call: Call) -> None:
        if wall_time() < call.resource:
            raise ConnectionError("closed for the night")
        await asyncio.sleep(5)
        done.append(wall_time() - call.resource)

    async def story(lab):
        await sign(lab, months=2)
        await lab.advance("70d")
        return await lab.client.get(Tenancy, "t-1")

    options = {"down_until": datetime(2030, 1, 31, 2, tzinfo=UTC).timestamp()}
    settings = {"deadlines": {"timeout": "1d"}}
    view = simulate(
        [Tenancy, provider], story, options=options, settings=settings, expects_errors=True
    )
    assert (view.status, len(done)) == ("completed", 2)
    assert done[0] < 3600


class WithDeposit(Tenancy):
    async def run(self, flow: Flow) -> None:
        await flow.step("deposit", COLLECT, Rent(), harmless=True)
        await super().run(flow)


class Viewing(Workflow, type="viewing", timeout="30s"):
    request: Signed
    operations = (COLLECT,)

    async def run(self, flow: Flow) -> None:
        await flow.step("fee", COLLECT, Rent(cents=5), harmless=True)


def test_a_deploy_is_refused_as_in_production_and_another_brings_new_code_and_options(tmp_path):
    async def story(lab):
        await sign(lab)
        with pytest.raises(SagalabError, match=r"coordinator-1 did not start: .* would park it"):
            await lab.deploy([WithDeposit])
        await lab.deploy([Tenancy, Viewing, bank_of(fee=1)], options={"surcharge": 10})
        await lab.client.run(Viewing, Signed(), id="v-1")
        await lab.advance("30d")
        return await lab.audit()

    assert simulate(APP, story, coordinators=2, directory=tmp_path)["verdict"] == "pass"
    with sqlite3.connect(tmp_path / "bank.db") as db:
        assert db.execute("SELECT cents FROM rents").fetchall() == [(16,), (911,)]


def test_a_seed_gives_one_run_whatever_the_environment_says(monkeypatch):
    async def story(lab):
        await lab.fault({"do": "drop", "on": "bank.*", "probability": 0.5})
        await sign(lab, months=3)
        await lab.advance("100d")
        await lab.heal()
        return await lab.client.get(Tenancy, "t-1"), lab.now

    settings = {"deadlines": {"remind_after": "1s"}}
    first = simulate(APP, story, seed=3, settings=settings)
    monkeypatch.setenv("SAGALAB_NATS_URL", "nats://127.0.0.1:1")
    monkeypatch.setenv("SAGALAB_LEASE", "nonsense")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1")
    assert simulate(APP, story, seed=3, settings=settings) == first
    assert simulate(APP, story, seed=4, settings=settings) != first


async def test_the_commands_read_a_storys_directory(cli, tmp_path):
    async def story(lab):
        await sign(lab)
        await lab.advance("30d")

    simulate(APP, story, directory=tmp_path / "story")
    shown = (await cli("show", "t-1", "--dir", "story", "--json")).json
    assert shown["status"] == "completed"
    traced = await cli("trace", "t-1", "--dir", "story")
    assert "process collect" in traced.out, traced
