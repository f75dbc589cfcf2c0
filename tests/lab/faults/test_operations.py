"""Deploys, restores, lost stores and failing disks, and the faults that need a simulation."""

import sqlite3
from contextlib import closing

import pytest
from harness import TESTS

from sagalab.lab.directory import LabDirectory
from sagalab.lab.scenarios.play import play
from sagalab.lab.scenarios.scenario import Scenario
from sagalab.lab.scenarios.spec import build_spec
from sagalab.lab.simulation.playing import play_simulated
from sagalab.shared import SagalabError, Settings
from sagalab.shared.faults.rules import SIMULATED_FAULTS

EXPECT = {"open": 0, "failed_checks": 0}


def spec_of(*, simulated=True, **tables):
    scenario = Scenario.parse({"expect": EXPECT} | tables)
    return build_spec(scenario, Settings(app_dir=TESTS / "apps"), simulated=simulated)


def simulate(path, **tables):
    result = play_simulated(spec_of(**tables), LabDirectory(path))
    assert (result["unmet"], result["never_fired"]) == ([], [])
    return result


def ask(path, sql, saga_type="purchase"):
    with closing(sqlite3.connect(path / f"{saga_type}.saga.db")) as db:
        return db.execute(sql).fetchone()[0]


async def test_real_processes_survive_each_of_them(tmp_path):
    faults = [
        {"do": "pause", "process": "coordinator", "point": "before-commit", "for": "200ms"},
        {"do": "fail-disk", "process": "payment", "for": "500ms"},
        {"do": "restore", "process": "coordinator", "at": "1s", "by": "1s"},
        {"do": "deploy", "at": "2s"},
    ]
    tables = {"purchases": {"count": 4, "rate": 1}, "processes": {"sync_each_write": False}}
    result = await play(spec_of(simulated=False, fault=faults, **tables), LabDirectory(tmp_path))

    assert (result["unmet"], result["never_fired"]) == ([], [])
    assert ask(tmp_path, "SELECT details ->> '$.setup.version' FROM control") == 2


@pytest.mark.parametrize("rule", [{"do": "wipe"}, {"do": "restore", "by": "900ms"}], ids=str)
def test_a_store_that_is_lost_or_restored_is_rebuilt_from_the_journal(rule, tmp_path):
    fault = rule | {"process": "coordinator", "at": "1s"}
    start = {"type": "purchase", "data": {"amount_cents": 100, "quantity": 1}, "at": "500ms"}
    result = simulate(tmp_path, start=[start], fault=[fault], timing={"heal_at": "2s"})
    assert result["ledgers"]["charges"] == 1
    assert ask(tmp_path, "SELECT committed_us - time_us FROM history") < 400_000, (
        "not decided again"
    )
    assert ask(tmp_path, "SELECT count(*) FROM terms WHERE term != ''") == 1


@pytest.mark.parametrize(
    "rule",
    [
        {"do": "fail-disk", "process": "coordinator"},
        {"do": "fail-disk", "process": "payment"},
        {"do": "pause", "process": "coordinator", "point": "after-commit"},
        {"do": "silence", "process": "payment"},
        {"do": "lose-leader"},
    ],
    ids=str,
)
def test_a_purchase_waits_until_the_fault_is_over(rule, tmp_path):
    start = {"type": "purchase", "data": {"amount_cents": 100, "quantity": 1}, "at": "200ms"}
    result = simulate(tmp_path, start=[start], fault=[rule | {"for": "1s"}])
    assert result["sagas"]["started"] == 1 and result["seconds"] > 1


def test_a_broker_whose_clock_jumps_ahead_times_a_purchase_out(tmp_path):
    faults = [
        {"do": "delay", "on": "charge", "by": "5s"},
        {"do": "skew", "process": "broker", "by": "1h", "at": "100ms"},
    ]
    assert simulate(tmp_path, fault=faults, timing={"timeout": "1m"})["sagas"]["cancelled"] == 1


def test_after_a_power_cut_the_log_is_rebased(tmp_path):
    faults = [{"do": "lose-ack", "times": 3}, {"do": "lose-tail", "by": "2s", "at": "1500ms"}]
    simulate(tmp_path, fault=faults, timing={"heal_at": "2s"})
    assert ask(tmp_path, "SELECT kind FROM actions") == "rebase"


def test_a_deploy_mends_a_parked_workflow_and_a_prune_follows(tmp_path):
    result = simulate(
        tmp_path,
        app="studios:app",
        next_app="studios:mended",
        start=[{"type": "booking", "data": {"studio": "b", "engineer": ""}}],
        send=[{"saga": "booking-1", "message": "arrived"}],
        fault=[{"do": "deploy", "at": "1s"}, {"do": "prune", "at": "4s"}],
        timing={"heal_at": "5s"},
    )
    assert result["sagas"]["completed"] == 2
    assert ask(tmp_path, "SELECT note FROM history WHERE saga = 'booking-1'", "booking") == "pruned"


def test_a_copy_with_the_same_id_passes_the_broker(tmp_path):
    simulate(tmp_path, fault=[{"do": "duplicate", "on": "payment.succeeded", "ids": "same"}])
    counts = "count(*) || ' ' || count(DISTINCT message_id)"
    assert ask(tmp_path, f"SELECT {counts} FROM history WHERE event = 'payment.succeeded'") == "2 1"


def test_a_purchase_outlasts_reads_that_fail(tmp_path):
    fault = {"do": "fail-disk", "process": "coordinator", "probability": 1, "for": "1s"}
    start = {"type": "purchase", "data": {"amount_cents": 100, "quantity": 1}, "at": "200ms"}
    simulate(tmp_path, start=[start], fault=[fault])
    assert "disk I/O error" in (tmp_path / "logs" / "coordinator-1.log").read_text()


@pytest.mark.parametrize(("late", "verdict"), [("release", "not audited"), ("*.confirmed", "pass")])
def test_an_operator_undoes_by_hand_and_closes_a_dispute_over_that(late, verdict, tmp_path):
    faults = [{"do": "decline", "on": "charge"}, {"do": "delay", "on": late, "by": "1s"}]
    faults.append({"do": "resolve", "at": "500ms"})
    result = simulate(tmp_path, fault=faults, expect={"cancelled": 1, "disputed": 0})
    assert (result["resolved"], result["audit"]["verdict"]) == (["p-1"], verdict)


def test_a_deploy_that_is_due_outlasts_a_broker_without_a_leader(tmp_path):
    faults = [{"do": "lose-leader", "at": "500ms"}, {"do": "deploy", "at": "600ms"}]
    tables = {"processes": {"coordinators": 2}, "timing": {"heal_at": "700ms"}}
    start = {"type": "purchase", "data": {"amount_cents": 100, "quantity": 1}, "at": "6s"}
    simulate(tmp_path, start=[start], fault=faults, **tables)


@pytest.mark.parametrize("do", SIMULATED_FAULTS)
def test_real_processes_refuse_what_needs_a_simulation(do):
    needs = {"silence": {"process": "payment"}, "lose-tail": {"by": "1s"}}
    needs["skew"] = needs["silence"] | needs["lose-tail"]
    with pytest.raises(SagalabError, match=f"{do} works only in a run with --simulate"):
        spec_of(simulated=False, fault=[{"do": do, **needs.get(do, {})}])


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"simulated": False, "simulation": {"limits": 1}}, "needs --simulate"),
        ({"fault": [{"do": "restore", "process": "coordinator", "by": "1s"}]}, "before `at`"),
        ({"fault": [{"do": "fail-disk", "process": "broker"}]}, "cannot make the disk"),
        ({"fault": [{"do": "fail-disk", "process": "payment", "probability": 1}]}, "only on a coo"),
        ({"fault": [{"do": "lose-leader"}], "processes": {"brokers": 3}}, "a single broker"),
        ({"next_app": "studios:mendde"}, "did you mean 'mended'"),
    ],
)
def test_what_cannot_be_played_is_refused(tables, cause):
    with pytest.raises(SagalabError, match=cause):
        spec_of(**tables)
