"""Each of a run's further checks is shown a fault that the audit cannot see."""

import asyncio
import zlib
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from harness import TESTS

from sagalab.coordinator.admin import repairs
from sagalab.coordinator.client import sending
from sagalab.coordinator.cluster.holder import Holder
from sagalab.coordinator.cluster.outbox import Outbox
from sagalab.coordinator.core.records import Checkpoint
from sagalab.coordinator.processing.pipeline import Pipeline
from sagalab.coordinator.storage import pruning
from sagalab.coordinator.storage.metadata import StoreMetadata
from sagalab.coordinator.workflows.business_keys import BusinessKey
from sagalab.coordinator.workflows.mailbox import Mailbox
from sagalab.lab.app import load_app
from sagalab.lab.audit import checks
from sagalab.lab.audit.witness import Witness
from sagalab.lab.directory import LabDirectory
from sagalab.lab.scenarios.scenario import Scenario
from sagalab.lab.scenarios.spec import build_spec
from sagalab.lab.shrinking.failure import RunFailure, read_failures
from sagalab.lab.simulation.playing import play_simulated
from sagalab.shared import Settings

BOOKING = {"app": "studios:app", "start": [{"type": "booking", "data": {"studio": "a"}}]}
ARRIVAL = {"saga": "booking-1", "message": "arrived", "at": "500ms"}
ALLOTMENT = {
    "app": "allotments:app",
    "start": [{"type": "allotment", "data": {"seasons": 2}}],
}
RAFFLE = {"app": "raffles:app", "start": [{"type": "raffle"}], "timing": {"heal_at": "3s"}}


@pytest.fixture
def failures(tmp_path):
    """The checks that a scenario fails, as shrinking tells them apart."""

    def play(**tables):
        scenario = Scenario.parse({"expect": {"failed_checks": 0}} | tables)
        spec = build_spec(scenario, Settings(app_dir=TESTS / "apps"), simulated=True)
        result = play_simulated(spec, LabDirectory(tmp_path / str(len([*tmp_path.iterdir()]))))
        assert result["audit"]["verdict"] == "pass"
        found = asyncio.run(read_failures(result))
        assert [*found] == [RunFailure("check", one.subject) for one in found]
        return {one.subject for one in found}

    return play


def test_a_lost_command_needs_a_fault_that_explains_it(failures, monkeypatch):
    assert failures(fault=[{"do": "drop", "on": "charge"}]) == set()

    submit = Outbox.submit

    def forgetful(self, committed):
        submit(self, [one for one in committed if one.envelope().type != "charge"])

    monkeypatch.setattr(Outbox, "submit", forgetful)
    assert failures() == {checks.NO_CAUSE, checks.COMMAND_LOST}


def test_a_store_that_misreads_the_journal_changes_an_ending_or_differs(failures, monkeypatch):
    wipe = {"do": "wipe", "process": "coordinator", "at": "200ms"}
    followed = {"coordinators": 2, "stores": "separate"}
    # The raffle's handler is not pure, which does no harm while nothing is decided again.
    assert failures(**RAFFLE, fault=[wipe]) == failures(**RAFFLE, processes=followed) == set()
    decompress = zlib.decompress
    monkeypatch.setattr(
        zlib, "decompress", lambda packed: decompress(packed).replace(b"won", b"lost")
    )
    assert failures(**RAFFLE, fault=[wipe]) == {checks.CHANGED}
    assert checks.FOLLOWER_DIFFERS in failures(**RAFFLE, processes=followed)


def test_a_message_that_is_never_read_must_be_shown(failures, monkeypatch):
    tables = BOOKING | {"send": [ARRIVAL, ARRIVAL]}
    assert failures(**tables) == set()
    monkeypatch.setattr(Mailbox, "never_read", lambda self, calls: [])
    assert failures(**tables) == {checks.MESSAGE_LOST}


def test_a_message_must_not_be_lost_between_rounds(failures, monkeypatch):
    question = {"saga": "allotment-1", "message": "which-season"}
    tables = ALLOTMENT | {"send": [question | {"at": "100ms"}] * 2}
    tables["timing"] = {"run_for": "100d"}
    assert failures(**tables) == set()
    finish_round = Mailbox.finish_round

    def emptying(self, *arguments):
        for identity in [*self.waiting]:
            self._changes[f"message {identity}"] = None
            del self.all[identity], self.waiting[identity]
        self._latest.clear()
        self._changes["latest which-season "] = None
        finish_round(self, *arguments)

    monkeypatch.setattr(Mailbox, "finish_round", emptying)
    assert failures(**tables) == {checks.MESSAGE_LOST}


def test_an_answer_must_outlast_its_round(failures, monkeypatch):
    question = {"type": "allotment", "saga": "*", "message": "which-season"}
    tables = ALLOTMENT | {"send": [question | {"at": "1s", "every": "2s"}]}
    assert failures(**tables) == set()
    shrink = Mailbox._shrink_if_spent

    def forgetting(self, identity):
        self.all[identity].answer = None
        shrink(self, identity)

    monkeypatch.setattr(Mailbox, "_shrink_if_spent", forgetting)
    assert failures(**tables) == {checks.OTHER_ANSWER}


@pytest.mark.parametrize(("round", "fails"), [(2, True), (3, False)])
def test_only_a_round_that_begins_after_a_deploy_may_have_the_new_version(round, fails):
    key, witness = ("allotment", "a-1"), Witness()
    witness.heard_at = {(key, 1): 1, (key, 2): 2, (key, 3): 4}
    saga = {"workflow": True, "state": True, "round": round, "started_under": 2}
    deploy = SimpleNamespace(do="deploy", time_us=3e6)
    app = load_app(Settings(app="allotments:app", app_dir=TESTS / "apps"))
    assert bool([*checks.changed_versions({key: saga}, witness, [deploy], app)]) == fails


def test_a_settled_saga_must_have_given_up_its_key(failures, monkeypatch):
    release = BusinessKey._on_release

    def in_name_only(self, event, ctx):
        owner, verdict = self.owner, release(self, event, ctx)
        self.owner = owner
        return verdict

    monkeypatch.setattr(BusinessKey, "_on_release", in_name_only)
    assert failures(**BOOKING, send=[ARRIVAL]) == {checks.KEY_KEPT}


def test_a_key_must_know_a_claim_that_it_no_longer_lists(failures, monkeypatch):
    tables = BOOKING | {
        "start": [BOOKING["start"][0] | {"count": 2, "rate": 2}],
        "send": [ARRIVAL | {"saga": "booking-*", "at": "0s"}],
        "fault": [{"do": "duplicate", "on": "key.claim", "saga": "key@*", "by": "1s", "times": 1}],
        "simulation": {"limits": 1},
    }
    assert failures(**tables) == set()
    close = BusinessKey._close

    def forgetting(self, *arguments):
        close(self, *arguments)
        self.forgotten_us = 0

    monkeypatch.setattr(BusinessKey, "_close", forgetting)
    assert failures(**tables) == {checks.COPY_TAKEN}


def test_a_traceback_counts_although_the_restart_mends_all(failures, monkeypatch):
    on_commit, errors = Holder._on_commit, [KeyError("once")]

    def raising_once(self, entries, *others):
        if entries and errors:
            raise errors.pop()
        on_commit(self, entries, *others)

    monkeypatch.setattr(Holder, "_on_commit", raising_once)
    assert failures() == {checks.TRACEBACK}


def test_work_must_end_once_every_saga_has_settled(failures):
    copy = {"do": "duplicate", "on": "charge", "by": "1h"}
    assert failures(fault=[copy], timing={"run_for": "2s"}) == {checks.NEVER_IDLE}


def test_a_traceback_counts_even_if_the_restart_mends_everything(failures, monkeypatch):
    async def failing_once(*arguments):
        monkeypatch.undo()
        raise AssertionError("a bug")

    monkeypatch.setattr(Pipeline, "decide", failing_once)
    assert checks.TRACEBACK in failures()


def test_a_rebase_that_goes_back_too_far_handles_records_twice(failures, monkeypatch):
    power_cut = {"do": "lose-tail", "at": "1s", "by": "700ms"}
    tables = {"purchases": {"count": 2, "rate": 2}, "fault": [power_cut]}
    tables["timing"] = {"heal_at": "2s"}
    assert failures(**tables) == set()
    monkeypatch.setattr(repairs, "_last_handled", AsyncMock(return_value=Checkpoint()))
    assert failures(**tables) == {checks.HANDLED_TWICE}


def test_a_repeat_must_not_go_to_the_next_owner_of_its_key(failures, monkeypatch):
    start = BOOKING["start"][0]
    by_key = {"key": {"studio": "a"}, "message": "arrived", "message_id": "first", "at": "300ms"}
    tables = BOOKING | {
        "start": [start, start | {"at": "1s"}],
        "send": [by_key, ARRIVAL | {"saga": "booking-2", "at": "4m"}],
        "fault": [{"do": "prune", "type": "booking", "at": "1500ms"}, {"do": "resend", "at": "3m"}],
        "timing": {"run_for": "5m"},
    }
    assert failures(**tables) == set()
    monkeypatch.setattr(sending, "_has_had", AsyncMock(return_value=True))
    assert failures(**tables) == {checks.REPEAT_UNKNOWN}


def test_a_prune_of_rounds_must_keep_what_a_reset_needs(failures, monkeypatch):
    copy = {"do": "duplicate", "on": "child.glazing.succeeded", "by": "1s", "ids": "same"}
    tables = {"app": "kilns:app", "start": [{"type": "firing"}], "timing": {"run_for": "3h"}}
    tables["fault"] = [copy, {"do": "prune", "type": "firing", "at": "2s"}]
    assert failures(**tables) == set()
    monkeypatch.setattr(pruning, "_named_after", lambda *arguments: set())
    assert failures(**tables) == {checks.REPLAY_DIFFERS}


def test_a_prune_must_reach_the_journal_that_a_saga_has_left(failures, monkeypatch):
    move = {"do": "repartition", "partitions": 1, "at": "500ms"}
    tables = {"purchases": {"count": 4}, "processes": {"partitions": 2}}
    tables |= {"fault": [move, {"do": "prune", "at": "4s"}], "timing": {"heal_at": "5s"}}
    assert failures(**tables) == set()
    monkeypatch.setattr(StoreMetadata, "removals", property(lambda its: its.prunes))
    assert failures(**tables) == {checks.NOT_ERASED}
