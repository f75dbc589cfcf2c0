"""Each change to a saga's code is refused over a store file, or carries its sagas on."""

import json
import sqlite3
from contextlib import closing

import pytest
from apps.galas import (
    AUTHORISE,
    CAPTURE,
    INSURE,
    Booked,
    BookedForGuests,
    Gala,
    bill,
    for_guests,
    gala,
    insured,
    renamed_step,
    to_door,
    to_guests,
    upgrading,
    with_door,
)

from sagalab.coordinator import Saga, on, step, upgrade
from sagalab.coordinator.core.records import Checkpoint, Record
from sagalab.coordinator.core.saga import StateMismatch
from sagalab.coordinator.migrations import first_start, scripts
from sagalab.coordinator.processing import offline
from sagalab.coordinator.processing.batch import Batch, decode
from sagalab.coordinator.storage import changes, history, queries, versions
from sagalab.coordinator.storage.due_times import DueTimes
from sagalab.coordinator.storage.metadata import change_metadata, count_actions, read_metadata
from sagalab.coordinator.storage.schema import SCHEMA, read_checkpoint, write_checkpoint
from sagalab.lab.audit.rules import Ledgers, judge
from sagalab.shared import Message, Operation
from sagalab.shared.database import migrate


class Store:
    """A store file, and a coordinator's work on it without the broker."""

    def __init__(self, db):
        self.db = db
        migrate(db, "the store", SCHEMA, may_migrate=True)

    def deploy(self, saga):
        self.db.commit()
        with self.db:
            converted = first_start.convert(self.db, saga)
            changes.apply(self.db, [*converted, *versions.adoption(self.db, saga, "node")])
        self.saga = saga
        return self

    def check(self, saga):
        versions.check_stored_states(self.db, saga, first_start.converted_metadata(self.db, saga))

    def refusal(self, saga):
        """The same at the start and at a takeover, which then changes nothing."""
        before = read_metadata(self.db)
        with pytest.raises(StateMismatch) as at_start:
            self.check(saga)
        with pytest.raises(StateMismatch) as at_takeover:
            self.deploy(saga)
        assert (str(at_takeover.value), read_metadata(self.db)) == (str(at_start.value), before)
        return str(at_start.value)

    def handle(self, kind, data=None, step=None, saga_id="g-1"):
        position = read_checkpoint(self.db).position + 1
        operation = step and f"gala/{saga_id}/{step}"
        message = offline.envelope(kind, saga_id, data or {}, operationid=operation)
        item = decode(self.saga.definition, Record(position, position, message.encode()))
        batch = Batch(self.saga, [item], history.load(self.db, [saga_id]), skips=frozenset())
        batch.run()
        due_times = DueTimes(self.saga.definition, {})
        history.append(self.db, history.handled_of(batch.done[0], due_times, lambda entry: 0))
        write_checkpoint(self.db, Checkpoint(position, position))
        return batch.done[0][-1].decision

    def start(self, saga_id="g-1", **data):
        return self.handle("gala.booked", data or Booked(headcount=5).model_dump(), None, saga_id)

    def succeed(self, *steps, saga_id="g-1"):
        """Returns the steps that are sent in answer."""
        sent = []
        for name in steps:
            kind, data = SUCCESSES[name]
            commands = self.handle(kind, data, name, saga_id).commands
            sent += [command.operation_id.split("/", 2)[2] for command in commands]
        return sent

    def stored(self):
        return history.state_of(self.db, "g-1")

    def as_released(self):
        """Give it the metadata that release 0.1.0 would have written, and migrate that."""
        stored = json.loads(read_metadata(self.db).model_dump_json(exclude={"checked_code"}))
        stored["generation"] = stored.pop("setup")
        stored["steps"] = stored["generation"].pop("code")["plans"][-1]["steps"]
        stored["state_schema"] = versions.state_schema(self.saga)
        for planned in stored["steps"].values():
            del planned["after"], planned["succeeded"], planned["point_of_no_return"]
        self.db.execute("UPDATE control SET details = ?", (json.dumps(stored),))
        self.db.executescript(scripts._NOTE_WHAT_NEEDS_THE_CODE + scripts._SETUP)

    def audit(self, *more):
        """Every command that was sent has had its effect, and so have `more`."""
        claimed = {"gala": queries.read(self.db, queries.claims())}
        sent = [c for saga in claimed["gala"]["sagas"].values() for c in saga["commands"].values()]
        effects = [(c["operation_id"], c["type"], None, None, 0) for c in sent] + [*more]
        empty = {"effects": [], "undoes": {}, "operations": {}, "broken": []}
        ledgers = Ledgers({"halls": empty | {"effects": effects}, "cards": empty, "insurer": empty})
        findings = judge(claimed, ledgers, claimed, set(), {})
        return findings["verdict"], [(v["saga"], v["rule"]) for v in findings["violations"]]


SUCCESSES = {
    "hall": ("halls.succeeded", {"room": "ballroom"}),
    "payment": ("cards.succeeded", {}),
    "insurance": ("insurer.succeeded", {}),
    "capture": ("capture.succeeded", {}),
}


@pytest.fixture
def empty(tmp_path):
    with closing(sqlite3.connect(tmp_path / "gala.saga.db")) as db:
        yield Store(db)


@pytest.fixture
def store(empty):
    """g-1 has its hall, and waits for its payment."""
    empty.deploy(Gala).start()
    empty.succeed("hall")
    return empty


def says(text, *parts):
    assert [part for part in parts if part not in text] == [], text


@pytest.mark.parametrize("version", [1, 2])
def test_a_renamed_step_is_refused_unless_it_keeps_its_name(store, version):
    says(store.refusal(renamed_step(version)), "gala g-1", "no step 'payment'", 'name="payment"')
    store.deploy(renamed_step(version, name="payment"))
    assert store.succeed("payment", "capture") == ["capture"]
    assert store.audit() == ("pass", [])


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("answered", [(), ("payment",)], ids=["before it", "past it"])
def test_an_inserted_step_is_only_for_sagas_that_start_later(store, version, answered):
    store.succeed(*answered)
    says(store.refusal(insured(version)), "gala g-1", "adds the step 'insurance'", "since=2")
    store.deploy(insured(2, since=2)).start("g-2")
    assert "insurance" not in store.succeed("payment")
    # The saga was last written by version 2, and still has the plan of version 1.
    store.deploy(insured(3, since=2)).succeed("capture")
    assert store.stored().instance.standing.status == "completed"
    newer = store.succeed("hall", "payment", "insurance", "capture", saga_id="g-2")
    assert newer == ["payment", "insurance", "capture"]

    assert store.audit() == ("pass", [])
    shown = [list(queries.read(store.db, queries.saga(id=one))["steps"]) for one in ("g-1", "g-2")]
    assert shown == [["hall", "payment", "capture"], ["hall", "payment", "capture", "insurance"]]
    stray = ("gala/g-1/insurance", "insure", 9000, None, 0)
    assert store.audit(stray) == ("fail", [("g-1", "an effect belongs to no step")])


def without_payment(version):
    capture = step(CAPTURE, after="hall", point_of_no_return=True), bill()
    return gala(version, payment=None, capture=capture)


def test_a_removed_step_stays_undoable(store):
    says(store.refusal(without_payment(2)), "gala g-1", "no step 'payment'", "removed_in=2")
    store.deploy(gala(2, payment=(step(AUTHORISE, after="hall", removed_in=2), bill())))
    store.start("g-2")
    assert store.succeed("hall", "capture", saga_id="g-2") == ["capture"]
    store.handle("cancel")
    assert store.succeed("payment") == ["payment/undo"]
    assert [c.type for c in store.handle("void.confirmed", {}, "payment/undo").commands] == [
        "vacate"
    ]


CHANGED_STEPS = {
    "its operation, which was authorise of cards": step(INSURE, after="hall"),
    "its undo, which was void": step(
        Operation("cards", "authorise", AUTHORISE.command, undo="refund"), after="hall"
    ),
    "the type of its success": step(
        Operation("cards", "authorise", AUTHORISE.command, undo="void", outcomes="hold"),
        after="hall",
    ),
    "harmless": step(AUTHORISE, after="hall", harmless=True),
    "what it comes after": step(AUTHORISE),
}


@pytest.mark.parametrize("change", CHANGED_STEPS)
def test_a_step_of_an_open_saga_cannot_change(store, change):
    capture = step(CAPTURE, after=["hall", "payment"], point_of_no_return=True), bill()
    changed = gala(2, payment=(CHANGED_STEPS[change], bill()), capture=capture)
    says(
        store.refusal(changed), "gala g-1", f"changes the step 'payment': {change}", "removed_in=2"
    )


def test_a_settled_saga_needs_only_the_steps_that_it_sent(store):
    store.succeed("payment", "capture")
    says(store.refusal(without_payment(2)), "g-1 has sent the step 'payment'", "archive prune")
    store.deploy(insured(1)).start("g-2")
    store.succeed("hall", "payment", "insurance", "capture", saga_id="g-2")
    assert store.audit() == ("pass", [])
    assert [
        claim["plan"] for claim in queries.read(store.db, queries.claims())["sagas"].values()
    ] == [0, 1]


def test_only_a_new_version_is_an_action_and_only_new_steps_stop_resets(store):
    def now():
        metadata = read_metadata(store.db)
        return count_actions(store.db), metadata.floor.checkpoint.position

    store.deploy(renamed_step(1, name="payment"))
    assert now() == (0, 0)
    store.deploy(gala(2))
    assert now() == (1, 0)
    change_metadata(store.db, replay_until=9)
    says(store.refusal(insured(3, since=3)), "replaying after a reset")
    change_metadata(store.db, replay_until=0)
    store.deploy(insured(3, since=3))
    assert now() == (2, 2)
    store.succeed("payment")
    store.deploy(insured(3, since=3))
    assert now() == (2, 2)


@pytest.mark.parametrize("version", [1, 2])
def test_a_renamed_field_is_refused_while_a_start_may_be_in_the_log(empty, version):
    refusal = empty.deploy(Gala).refusal(for_guests(version))
    says(
        refusal, "gala.booked", "'headcount' is gone and 'guests' is new", "@upgrade(from_version=1"
    )
    empty.deploy(for_guests(2, rename=to_guests()))
    assert empty.start().commands[0].data == {"count": 5}
    assert empty.start("g-2", guests=7).commands[0].data == {"count": 7}


def test_a_stored_request_is_upgraded_and_its_start_is_still_a_duplicate(store):
    store.deploy(for_guests(2, rename=to_guests()))
    for _ in "as stored by version 1", "as stored by version 2":
        assert store.start().verdict == "duplicate"
        assert store.start(**BookedForGuests(guests=5).model_dump()).verdict == "duplicate"
        assert store.start(headcount=6).verdict == store.start(guests=1).verdict == "rejected"
        store.succeed("payment")
    assert json.loads(store.stored().parts["fields"])["request"]["guests"] == 5


def test_an_upgrade_cannot_be_dropped_while_a_stored_saga_needs_it(store):
    store.deploy(for_guests(2, rename=to_guests()))
    says(store.refusal(for_guests(2)), "gala g-1", "'request.headcount'", "'request.guests'")


def test_an_upgrade_that_raises_is_refused_with_the_saga_that_it_fails_on(store):
    broken = gala(2, up=upgrading(lambda state: state["nothing"], from_version=1))
    says(store.refusal(broken), "gala g-1 cannot be upgraded from version 1", "KeyError")


def test_a_required_field_in_a_result_needs_an_upgrade_for_replies_in_flight(empty):
    empty.deploy(Gala).start()
    says(empty.refusal(with_door(2)), "halls.succeeded", "'door' has no default", "@upgrade")
    empty.deploy(with_door(2, add=to_door()))
    (payment,) = empty.handle("halls.succeeded", {"room": "a"}, "hall").commands
    assert payment.data == {"amount_cents": len("main")}
    empty.start("g-2")
    (payment,) = empty.handle("halls.succeeded", {"room": "a", "door": "b"}, "hall", "g-2").commands
    assert payment.data == {"amount_cents": len("b")}


def test_a_stored_result_is_upgraded(store):
    store.deploy(with_door(2, add=to_door()))
    says(store.refusal(with_door(2)), "gala g-1", "result of step 'hall'", "door")
    store.succeed("payment")
    stored = json.loads(store.stored().parts["progress hall"])["result"]
    assert stored == {"room": "ballroom", "door": "main"}


def test_the_type_of_the_start_cannot_change(empty):
    class Reserved(Message):
        headcount: int = 1

    says(empty.deploy(Gala).refusal(gala(2, Reserved)), 'type="gala.booked"')


def test_sagas_of_the_release_are_checked_against_what_they_sent(store):
    store.succeed("payment")
    store.as_released()
    says(store.refusal(renamed_step(2)), "gala g-1", "'payment'", 'name="payment"')
    says(store.refusal(insured(1)), "gala g-1", "'capture'", "'insurance'", "since=2")
    says(store.refusal(for_guests(1)), "gala g-1", "'request.headcount'")
    store.deploy(insured(2, since=2)).succeed("capture")
    assert store.audit() == ("pass", [])


def test_sagas_of_the_release_take_on_the_plan_of_the_first_start_and_keep_it(store):
    store.start("g-0")
    store.succeed("hall", "payment", "capture", saga_id="g-0")
    store.as_released()
    store.deploy(insured(1))
    says(store.refusal(Gala), "gala g-1", "no step 'insurance'")
    assert store.succeed("payment", "insurance", "capture") == ["insurance", "capture"]
    assert store.audit() == ("pass", [])


def test_the_model_that_the_release_last_ran_may_still_ignore_a_stored_field(store):
    store.db.execute("UPDATE parts SET value = replace(value, 'headcount', 'was')")
    store.as_released()
    says(store.refusal(gala(2)), "gala g-1", "'request.was'")
    assert store.deploy(Gala).deploy(Gala).succeed("payment") == ["capture"]
    assert read_metadata(store.db).unconverted == {}


def test_the_audit_flags_the_second_charge_that_a_renamed_step_made(store):
    store.succeed("payment", "capture")
    twice = ("gala/g-1/charge_card", "authorise", 9000, None, 0)
    assert store.audit(twice) == ("fail", [("g-1", "an effect belongs to no step")])


def test_a_takeover_sees_the_sagas_that_started_after_this_node_did(empty):
    empty.deploy(Gala).check(insured(1))
    empty.start()
    says(empty.refusal(insured(1)), "gala g-1", "'insurance'")


def test_a_follower_is_checked_against_the_holders_code(empty):
    theirs = read_metadata(empty.deploy(Gala).db).setup
    for careless in (insured(1), insured(2), renamed_step(2), for_guests(2)):
        with pytest.raises(StateMismatch):
            versions.check_against_holder(careless, theirs)
    for careful in (insured(2, since=2), for_guests(2, rename=to_guests())):
        versions.check_against_holder(careful, theirs)


class Opened(Message):
    pass


class Ordered(Message):
    table: str
    glasses: int = 1


class OrderedBottles(Message, type="Ordered"):
    tab: str
    bottles: int = 1


class Bar(Saga, type="gala"):
    served: int = 0

    @on(Opened, starts=True)
    def opened(self, event, ctx):
        pass


class Glasses(Bar):
    @on(Ordered, by="table")
    def ordered(self, event, ctx):
        self.served += event.glasses


class Bottles(Bar, version=2):
    @on(OrderedBottles, by="tab")
    def ordered(self, event, ctx):
        self.served += event.bottles


class UpgradedBottles(Bottles):
    @staticmethod
    @upgrade(from_version=1, message=OrderedBottles, was=Ordered)
    def by_the_bottle(data):
        return {"tab": data["table"], "bottles": data["glasses"] // 5}


def test_an_orphan_is_checked_and_upgraded(empty):
    assert (
        empty.deploy(Glasses).handle("Ordered", {"table": "g-1", "glasses": 10}).verdict == "orphan"
    )
    empty.as_released()
    says(empty.refusal(Bottles), "gala g-1 has a waiting message, Ordered,", "tab", "@upgrade")
    empty.deploy(UpgradedBottles).handle("Opened")
    assert empty.stored().parts["fields"] == '{"served":2}'


def test_a_handler_that_an_open_saga_may_need_goes_only_with_a_new_version(empty):
    empty.deploy(Glasses).handle("Opened")
    says(empty.refusal(Bar), "gala g-1", "no longer handles Ordered")

    class Closed(Bar, version=2):
        pass

    assert empty.deploy(Closed).handle("Ordered").verdict == "rejected"
