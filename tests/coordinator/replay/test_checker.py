"""What counts as a difference. These run the workers' code in the test's own process."""

import json
import sqlite3
import time
from contextlib import closing

import pytest
from apps import baskets
from apps.baskets import Added, Basket, Closed
from harness import TESTS
from stores import differences, pages, refusal, to, write_store
from tables import rows

from sagalab.coordinator.processing import offline
from sagalab.coordinator.replay import checker, impurity
from sagalab.coordinator.sagas import NaivePurchase, Purchase, Transfer
from sagalab.coordinator.storage.queries import histories
from sagalab.shared.contracts.purchase import PurchaseRequested

THREE_ITEMS = [to("b", Added())] * 3 + [to("b", Closed())]


def change(path, sql):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(sql)


@pytest.fixture(autouse=True)
def short_pages(monkeypatch):
    """Every history spans pages."""
    monkeypatch.setattr(histories, "PAGE_ROWS", 3)


@pytest.mark.parametrize("edit", ["Basket", "Upgraded", "Counting", "Currency", "LogsAndSeeds"])
def test_a_safe_edit_is_no_difference(tmp_path, edit):
    path, saga = write_store(tmp_path, Basket, THREE_ITEMS), getattr(baskets, edit)
    assert (differences(path, saga), refusal(path, saga)) == ([], None)


@pytest.mark.parametrize(
    ("edit", "record", "kind", "detail"),
    [
        ("Surcharge", 4, "commands", "bill.cents was 300, would be 301"),
        ("ThirdItemFree", 3, "state", "total was 300, would be 200"),
        ("WronglyUpgraded", 1, "state", "cents was 1, would be 100"),
        ("Patient", 1, "deadlines", "idle was armed for 1 times its duration (arming 1), would"),
        ("Shopping", 1, "standing", 'status was "open", would be "shopping"'),
        ("Rerouted", 1, "routing", "would go to the saga nobody"),
        ("Raises", 4, "error", "LookupError: no price list (in bill, "),
        ("Renamed", 1, "error", "@upgrade(from_version=1)"),
        ("NeedsItsNewField", 4, "error", "open when the code is deployed, ZeroDivisionError"),
        ("ReadsTheClock", 4, "clock", "baskets.py, line"),
        ("ReadsTheTime", 4, "clock", "use ctx.now"),
        ("Gambles", 4, "random", "bill ("),
        ("MakesAnId", 4, "random", "use ctx.new_id"),
    ],
)
def test_an_unsafe_edit_is_named_with_its_first_record(tmp_path, edit, record, kind, detail):
    path, saga = write_store(tmp_path, Basket, THREE_ITEMS), getattr(baskets, edit)
    (found,) = differences(path, saga)
    (finding,) = found.findings
    assert (found.saga, found.record, found.position, finding.kind) == ("b", record, record, kind)
    assert detail in finding.detail


def test_a_field_that_was_stored_with_its_default_is_still_compared(tmp_path):
    class Tipping(Basket):
        def add(self, cents):
            self.total += cents + 5

    path = write_store(tmp_path, Basket, [to("b", Added(cents=0))])
    assert differences(path, Tipping)[0].findings == (("state", "total was 0, would be 5"),)
    assert differences(path, Tipping, ignore=["state"]) == []


@pytest.mark.parametrize("edit", ["Upgraded", "Counting"])
def test_a_history_that_two_versions_wrote_is_no_difference(tmp_path, edit):
    saga = getattr(baskets, edit)
    write_store(tmp_path, Basket, THREE_ITEMS[:2])
    path = write_store(tmp_path, saga, THREE_ITEMS[2:])
    assert differences(path, saga) == []


def test_every_saga_of_an_impure_handler_is_named_beyond_the_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(checker, "SAMPLES", 1)
    path = write_store(tmp_path, Basket, [to(s, m) for s in "abc" for m in (Added(), Closed())])
    assert [one.saga for one in differences(path, baskets.ReadsTheClock)] == ["a", "b", "c"]


def test_the_stored_order_of_a_set_is_no_difference(tmp_path):
    path = write_store(tmp_path, baskets.KeepsASet, [to("b", Added())])
    tags = json.loads(json.loads(next(pages(path))[0].changes)["fields"])["tags"][::-1]
    change(
        path,
        "UPDATE history SET changes = json_object('fields',"
        f" '' || json_set(changes ->> 'fields', '$.tags', json('{json.dumps(tags)}')))",
    )
    assert differences(path, baskets.KeepsASet) == []


def test_orphans_skips_deadlines_and_live_events_replay_as_they_happened(tmp_path):
    messages = [
        *(to("early", Closed()), to("early", Added(cents=200)), to("waiting", Closed())),
        *(to("skipped", Added()), to("skipped", Added()), to("skipped", Closed()), b"\xff"),
        *(to("idle", Added()), offline.envelope("idle", "idle", {}, arming=1)),
    ]
    path = write_store(tmp_path, Basket, messages, skip=[4, 6])
    change(path, "UPDATE history SET position = NULL WHERE saga = 'early'")
    assert differences(path, Basket) == []
    (found,) = differences(path, baskets.Surcharge)
    assert str(found).startswith("early: record 3, Closed by the live path")


def test_the_start_check_sees_each_sagas_last_state_whichever_page_has_it(tmp_path):
    class AtLeastFour(Basket, version=2):
        def model_post_init(self, context):
            assert self.total >= 400, "too small"

    path = write_store(tmp_path, Basket, [to("a", Added())] * 4)
    assert refusal(path, AtLeastFour) is None
    write_store(tmp_path, Basket, [to("z", Added())])
    assert "basket z, stored by version 1" in refusal(path, AtLeastFour)
    write_store(tmp_path, baskets.Upgraded, [])
    assert "written by version 2" in refusal(path, Basket)


@pytest.mark.parametrize("saga", [Purchase, Transfer])
def test_a_store_of_the_first_release_replays_without_a_migration(tmp_path, saga):
    path = tmp_path / f"{saga.definition.type}.saga.db"
    with closing(sqlite3.connect(path)) as db:
        db.executescript((TESTS / "released" / "0.1.0" / f"{path.name}.sql").read_text())
    assert sum(map(len, pages(path))) > 3
    assert (differences(path, saga), refusal(path, saga)) == ([], None)
    if saga is Purchase:
        assert differences(path, NaivePurchase)
        assert {row.saga for page in pages(path, only_open=True) for row in page} == {"p-4"}


@pytest.mark.parametrize("error", [checker.HandlerHung, RecursionError])
def test_an_error_inside_the_watch_for_impure_calls_is_placed_in_the_handler(
    tmp_path, monkeypatch, error
):
    def interrupt(function):
        if function is time.sleep:
            raise error("stopped")

    monkeypatch.setattr(impurity, "_impurity_of", interrupt)
    (difference,) = differences(write_store(tmp_path, Basket, THREE_ITEMS), baskets.Hangs)
    assert "stopped (in bill, " in str(difference)


def test_a_reminder_that_was_armed_less_often_than_in_the_replay_still_fires(tmp_path):
    """So it is for a saga that began before there were reminders."""
    path = write_store(tmp_path, Purchase, [to("p", PurchaseRequested(amount_cents=100))])
    change(path, "UPDATE history SET instance = json_set(instance, '$.armings.remind_after', 0)")
    write_store(tmp_path, Purchase, [offline.envelope("remind_after", "p", {}, arming=0)])
    assert rows(path, "SELECT verdict FROM history") == [("applied",)] * 2
    assert differences(path, Purchase) == []
