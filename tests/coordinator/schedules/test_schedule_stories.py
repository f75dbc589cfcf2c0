"""Schedules in the simulator. A story begins on 1 January 2030 unless it says otherwise."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from harness import TESTS
from scheduled import Counter, Payout, Run, Tick, payouts

from sagalab.coordinator import Flow, Schedule, Workflow
from sagalab.coordinator.replay import replay
from sagalab.coordinator.storage import queries
from sagalab.lab.simulation import simulate
from sagalab.lab.status.status import status
from sagalab.services.reservation import reservation
from sagalab.shared import SagalabError
from sagalab.shared.host import this_host

BERLIN = ZoneInfo("Europe/Berlin")


def play(schedules, story, **options):
    async def audited(lab):
        await story(lab)
        assert (await lab.audit())["verdict"] == "pass"

    simulate([reservation, *schedules], audited, options={"stock": 1000}, **options)


async def sagas(lab, saga_type="payout"):
    """Oldest first."""
    return (await lab._lab.view.sagas(queries.sagas(limit=1000), saga_type))["sagas"][::-1]


async def started(lab, saga_type="payout"):
    """The day and time in each saga's id."""
    return [saga["id"][-12:-4] for saga in await sagas(lab, saga_type)]


async def outcomes(lab, key="recent", number=0):
    return [(run["outcome"], run["times"]) for run in (await lab.schedules())[number][key]]


async def outage(lab, duration):
    await lab.crash("coordinator", stays_down=True)
    await lab.advance(duration)
    await lab.restart("coordinator")
    await lab.advance("1m")


@pytest.mark.parametrize(("month", "day"), [(3, 29), (10, 25)])
@pytest.mark.parametrize("is_down", [False, True])
def test_each_night_has_one_saga_across_summer_time_and_three_days_of_outage(month, day, is_down):
    begins = datetime(2030, month, day, 12, tzinfo=BERLIN)

    async def story(lab):
        await lab.advance("1d")
        await (outage(lab, "3d") if is_down else lab.advance("3d"))
        await lab.advance("1d")
        runs = await sagas(lab)
        views = [await lab._lab.view.saga("payout", run["id"]) for run in runs]
        dues = [datetime.fromisoformat(view["state"]["request"]["due"]) for view in views]
        assert [due.date() for due in dues] == [begins.date() + timedelta(n) for n in range(1, 6)]
        second = "03:00" if month == 3 else "02:30"
        assert [f"{due:%H:%M}" for due in dues] == ["02:30", second, "02:30", "02:30", "02:30"]
        assert [run["id"] for run in runs] == [f"payouts-{d.astimezone(UTC):%FT%TZ}" for d in dues]
        is_punctual = [
            0 <= r["started"] - d.timestamp() < 2 for r, d in zip(runs, dues, strict=True)
        ]
        assert is_punctual == [True, *[not is_down] * 3, True]
        assert await outcomes(lab) == [("ended as completed", 1)] * 5

    play([payouts(zone="Europe/Berlin")], story, begins=begins)


def test_times_past_the_catch_up_are_shown_until_they_are_dismissed():
    async def story(lab):
        await lab.advance("1m")
        assert await started(lab) == []
        await outage(lab, "5d")
        assert await started(lab) == ["01T02:30", "02T02:30"]
        assert await outcomes(lab, "unstarted") == [("missed", 3)]
        (problem,) = (await status(lab._lab.view))["problems"]
        assert "payouts has started nothing for 3 times (past catch_up=2)" in problem

        for due in ("2030-01-04T02:30", "2030-01-04T02:30", "2030-01-01T02:30"):
            await lab.schedule("start", "payouts", due=due)
            await lab.advance("1m")
        with pytest.raises(SagalabError, match="has not come yet"):
            await lab.schedule("start", "payouts", due="2031-01-01")
        await lab.schedule("dismiss", "payouts")
        await lab.advance("1d")
        assert await started(lab) == ["01T02:30", "02T02:30", "04T02:30", "06T02:30"]
        assert (await status(lab._lab.view))["problems"] == []

    play([payouts(catch_up=2)], story)


@pytest.mark.parametrize(("overlap", "days"), [("allow", [1, 2, 3, 4]), ("skip", [1, 3])])
def test_a_run_that_is_still_open_is_joined_by_the_next_unless_that_is_skipped(overlap, days):
    async def story(lab):
        await lab.advance("4d")
        assert await started(lab) == [f"0{day}T02:30" for day in days]
        assert (await outcomes(lab)).count(("skipped", 1)) == 4 - len(days)
        await lab.schedule("pause", "payouts")
        await lab.advance("2d")

    play([payouts(takes="30h", overlap=overlap)], story, settings={"partitions": {"*": 3}})


def test_a_run_is_open_through_its_rounds_until_it_is_terminated():
    class Endless(Workflow, type="endless"):
        request: Tick

        async def run(self, flow: Flow) -> None:
            await flow.sleep("rest", "10h")
            await flow.continue_as_new(self.request)

    async def story(lab):
        await lab.advance("2d")
        await lab.client.terminate(Endless, "loop-2030-01-01T02:00:00Z", "a test")
        await lab.advance("1d")
        assert await outcomes(lab) == [("ended as terminated", 1), ("skipped", 1), ("open", 1)]

    loop = Schedule("loop", Endless, cron="0 2 * * *", request=lambda due: Tick(), overlap="skip")
    simulate([loop], story)


def test_missed_times_that_must_not_overlap_run_one_after_another():
    async def story(lab):
        await lab.advance("1m")
        await outage(lab, "3d")
        with pytest.raises(SagalabError, match="01T02:30:00Z is still open"):
            await lab.schedule("start", "wages")
        await lab.advance("1h")
        first, second, third = await sagas(lab)
        assert await started(lab) == ["01T02:30", "02T02:30", "03T02:30"]
        assert first["started"] + 600 < second["started"] < third["started"] - 600

    play([payouts("wages", takes="10m", overlap="skip")], story)


def test_a_pause_outlasts_a_deploy_and_its_times_start_nothing():
    async def story(lab):
        await lab.advance("1d")
        await lab.schedule("pause", "payouts")
        await lab.deploy([payouts(cron="0 5 * * *")])
        await lab.advance("2d")
        await lab.schedule("resume", "payouts")
        await lab.advance("1d")
        assert await started(lab) == ["01T02:30", "04T05:00"]

    play([payouts()], story)


def test_a_deploy_changes_or_removes_a_schedule_from_then_on(tmp_path):
    async def story(lab):
        await lab.advance("12h")
        await lab.deploy([payouts(cron="0 6,18 * * *")])
        await lab.advance("12h")
        await lab.deploy([Payout])
        await lab.advance("2d")
        assert await lab.schedules() == []
        await lab.deploy([payouts()])
        await lab.advance("1d")
        assert await started(lab) == ["01T02:30", "01T18:00", "04T02:30"]
        assert (await lab.client.checkpoints(Payout).preview_reset(0))["objections"] == []

    play([payouts()], story, directory=tmp_path)
    report = replay(Payout, tmp_path, seeds=1)
    assert (report.sagas, report.differences) == (3, [])


def test_the_times_of_a_while_under_older_code_are_reported():
    async def story(lab):
        await lab.advance("1d")
        await lab.deploy([Payout])
        await lab.advance("1d")
        await lab.deploy([payouts()])
        await lab.advance("1d")
        assert await started(lab) == ["01T02:30", "03T02:30"]
        assert await outcomes(lab, "unstarted") == [("missed", 1)]

    play([payouts()], story)


@pytest.mark.parametrize("overlap", ["allow", "skip"])
@pytest.mark.parametrize("lost", ["tick", "schedule.reported"])
def test_a_start_is_sent_until_it_is_answered_and_counts_once(overlap, lost):
    async def story(lab):
        await lab.advance("150m")
        assert await outcomes(lab) == [("ended as completed", 1)] * 2
        for hour in (1, 2):
            run = await lab.client.get(Counter, f"ticks-2030-01-01T0{hour}:00:00Z")
            assert run.state == {"ticks": 1}

    ticks = Schedule("ticks", Counter, cron="0 * * * *", request=lambda _: Tick(), overlap=overlap)
    simulate([ticks], story, faults=[{"do": "drop", "on": lost, "times": 2}])


def test_a_time_is_not_skipped_because_the_report_of_a_runs_end_was_lost():
    async def story(lab):
        await lab.advance("155m")
        await lab.fault({"do": "drop", "on": "schedule.reported", "times": 1})
        await lab.advance("1d")
        await lab.advance("1h")
        assert await outcomes(lab) == [("ended as completed", 1)] * 2

    play([payouts(takes="10m", overlap="skip")], story)


def test_times_stay_skipped_if_the_run_ends_only_after_the_outage_in_which_they_came():
    async def story(lab):
        await lab.advance("155m")
        await outage(lab, "50h")
        assert await outcomes(lab) == [("ended as completed", 1), ("skipped", 2)]

    play([payouts(takes="10m", overlap="skip")], story)


def test_a_request_that_fails_and_a_start_that_is_rejected_hold_nothing_up(tmp_path):
    def request(due):
        if due.day == 1:
            raise LookupError("no rates")
        if due.day == 2:
            this_host().sleep(2)
        return Tick(is_welcome=due.day != 3)

    async def story(lab):
        await lab.client.start(Payout, Run(due=lab.now), id="payouts-2030-01-02T02:30:00Z")
        await lab.advance("4d")
        taken, ticks = await lab.schedules()
        assert [(run["outcome"], run["note"]) for run in taken["unstarted"]] == [
            ("rejected", "this id was already started with other data")
        ]
        assert [(run["outcome"], run["note"]) for run in ticks["recent"]] == [
            ("failed", "`request` failed: LookupError: no rates"),
            ("failed", "`request` did not return within 1 s"),
            ("rejected", "not today"),
            ("ended as completed", ""),
        ]
        assert len(await started(lab)) == 4

        await lab.deploy([Schedule("ticks", Counter, cron="30 2 * * *", request=lambda _: Tick())])
        await lab.schedule("start", "ticks", due="2030-01-01T02:30")
        await lab.advance("1m")
        assert await outcomes(lab, "unstarted", 1) == [("failed", 1), ("rejected", 1)]

    ticks = Schedule("ticks", Counter, cron="30 2 * * *", request=request)
    impatient = {"dispatch_timeout": "1s"}
    play([payouts(), ticks], story, settings=impatient, expects_errors=True, directory=tmp_path)
    assert replay(Counter, tmp_path, seeds=1).differences == []


def test_each_time_has_one_saga_whatever_befalls_the_coordinators():
    async def story(lab):
        log = lab.client.checkpoints(Counter)
        await lab.advance("90m")
        await log.reset(0, reason="a test")
        for point in ("before-commit", "after-commit"):
            for on in ("schedule.due", "schedule.prepared", "tick"):
                rule = {"do": "crash", "process": "coordinator", "point": point, "times": 1}
                await lab.fault(rule | {"on": on})
                await lab.advance("1h")
        for count in (4, 2):
            await log.repartition(count, reason="a test")
            await lab.advance("1h")
        await lab.crash("broker")
        await lab.advance("1h")
        assert await started(lab, "counter") == [f"01T{hour:02}:00" for hour in range(1, 11)]
        for saga in await sagas(lab, "counter"):
            assert (await lab._lab.view.saga("counter", saga["id"]))["state"] == {"ticks": 1}
        assert await outcomes(lab, "unstarted") == []
        assert sum(one.do == "crash" and not one.ended_us for one in lab._lab.view.firings()) >= 6

    ticks = Schedule("ticks", Counter, cron="0 * * * *", request=lambda due: Tick())
    copies = {"do": "duplicate", "on": "*", "probability": 0.5}
    play([ticks], story, coordinators=2, faults=[copies])


def test_a_start_that_waited_in_the_log_does_not_delay_the_next_time():
    async def story(lab):
        await lab.advance("1d")
        first, second = await sagas(lab)
        midnight = lab.now.timestamp() // 86400 * 86400 - 86400
        assert [(run["started"] - midnight) // 3600 for run in (first, second)] == [4, 12]

    crash = {"do": "crash", "process": "coordinator", "point": "before-commit", "times": 1}
    play([payouts(cron="0 2,12 * * *")], story, faults=[crash | {"on": "*.prepared", "for": "2h"}])


def test_the_audit_misses_a_saga_that_its_schedule_has_started():
    async def story(lab):
        await lab.advance("90m")
        with closing(sqlite3.connect(lab._lab.directory.stores("counter")[0])) as db, db:
            db.execute("DELETE FROM sagas WHERE id GLOB 'ticks-*'")
        return await lab.audit()

    ticks = Schedule("ticks", Counter, cron="0 * * * *", request=lambda due: Tick())
    (violation,) = simulate([ticks], story)["violations"]
    assert violation["saga"] == "ticks-2030-01-01T01:00:00Z"


def test_retention_keeps_a_schedules_history_short_and_its_times_started_once():
    async def story(lab):
        await lab.advance("8d")
        await lab.client.checkpoints(Payout).prune(timedelta(days=1), reason="a test")
        own = await lab._lab.view.saga("payout", "sagalab.schedule:payouts")
        assert len(own["history"]) <= 5
        await lab.deploy([payouts()])
        await lab.schedule("start", "payouts", due="2030-01-01T02:30")
        await lab.advance("1d")
        assert await started(lab) == [f"0{day}T02:30" for day in range(1, 10)]
        assert await outcomes(lab, "unstarted") == []

    play([payouts()], story)


RESTORED = """
app = "scheduled:every_minute"
purchases = {count = 0}
options = {stock = 100}
timing = {heal_at = "330s", run_for = "10m"}
expect = {failed_checks = 0}
fault = [
    {do = "restore", process = "coordinator", at = "150s", by = "100s"},
    {do = "wipe", process = "coordinator", at = "200s", for = "50s"},
]
"""


async def test_a_run_has_one_saga_a_minute_although_its_store_is_restored_and_lost(cli, tmp_path):
    (tmp_path / "restored.toml").write_text(RESTORED)
    places = {"SAGALAB_APP_DIR": str(TESTS / "apps")}
    result = (await cli("run", "restored.toml", "--simulate", "--json", env=places)).json
    assert (result["unmet"], result["never_fired"], result["audit"]["verdict"]) == ([], [], "pass")
    assert result["sagas"]["completed"] == result["ledgers"]["reservations"] == 5
