"""What an operator is told about work that only a person can finish."""

from types import SimpleNamespace

import pytest
from pydantic import BaseModel
from stores import write_fixture

from sagalab.coordinator import Cancel, Flow, Receipt, Resolve, StepSaga, Workflow, step
from sagalab.coordinator.storage import queries
from sagalab.coordinator.testing import SagaFixture, reply, wait
from sagalab.lab.audit.rules import Ledgers, judge
from sagalab.lab.histories.calls import calls_of, findings
from sagalab.lab.operating.previews import preview_message
from sagalab.shared import Message, Operation
from sagalab.shared.wire.messages import NothingToUndo


class Booked(Message, type="booked"):
    pass


class Sum(BaseModel):
    amount_cents: int = 900


SAIL = Operation("ferry", "sail", Sum, outcomes="sail")
FARE = Operation("ferry", "fare", Sum, undo="give_back", outcomes="fare")
IN_CASH = Resolve(step="fare", outcome="succeeded", evidence="in cash", result={"value": None})


class Ticket(Workflow, type="ticket"):
    request: Booked
    operations = (FARE,)

    async def run(self, flow: Flow) -> None:
        await flow.step("fare", FARE, Sum())


class Planned(StepSaga, type="crossing"):
    request: Booked

    @step(SAIL, point_of_no_return=True)
    def sail(self):
        return Sum()

    @step(FARE, after="sail")
    def fare(self):
        return Sum()


class Written(Workflow, type="crossing"):
    request: Booked
    operations = (SAIL, FARE)

    async def run(self, flow: Flow) -> None:
        await flow.step("sail", SAIL, Sum(), point_of_no_return=True)
        await flow.step("fare", FARE, Sum())


class Parent(Workflow, type="crossing"):
    request: Booked
    operations = (SAIL,)
    children = (Ticket,)

    async def run(self, flow: Flow) -> None:
        await flow.step("sail", SAIL, Sum(), point_of_no_return=True)
        await flow.child("fare", Ticket, Booked())


def refused_twice(saga):
    return SagaFixture(saga).given(Booked(), SAIL.succeeded, FARE.failed, wait("1s"), FARE.failed)


def details(fixture, directory):
    saga_type = fixture.saga.definition.type
    path = write_fixture(directory, fixture)[saga_type]
    return queries.run(path, queries.saga(id=fixture.saga_id)) | {"type": saga_type}


@pytest.mark.parametrize("saga", [Planned, Written, Parent])
def test_the_audit_neither_fails_nor_passes_what_was_done_by_hand(saga, tmp_path):
    crossing = refused_twice(saga).when(IN_CASH).then(status="completed")
    paths = write_fixture(tmp_path, crossing)
    claims = {name: queries.run(path, queries.claims()) for name, path in paths.items()}
    sent = [one for its in claims.values() for c in its["sagas"].values() for one in c["commands"]]

    def audit(*effects):
        operations = dict.fromkeys(sent, ("", "failed"))
        effects = [(*effect, 900, None, 0) for effect in effects]
        books = {"effects": effects, "undoes": {}, "operations": operations, "broken": []}
        return judge(claims, Ledgers({"ferry": books}), claims, set(), {})

    sailed = ("crossing/s-1/sail", "sail")
    found = audit(sailed)
    assert (found["verdict"], list(found["not_audited"])) == ("not audited", ["s-1"])
    assert audit()["verdict"] == "fail"
    twice = audit(sailed, (sent[-1], "fare"))
    assert (twice["verdict"], twice["exposure"]) == ("fail", "9.00")


@pytest.mark.parametrize("saga", [Planned, Written])
async def test_the_preview_says_that_doing_it_by_hand_is_final(saga, tmp_path):
    async def no_effects(participant, question):
        return {"effects": []}

    view = SimpleNamespace(participants=["ferry"], ask_participant=no_effects)
    rehearsal = (Receipt("s-1", "applied", "completed"), [])
    preview = await preview_message(
        view, details(refused_twice(saga), tmp_path), IN_CASH, *rehearsal
    )
    said = " ".join([*preview.details, *preview.warnings])
    assert "cannot be corrected" in said and "some other way" in said
    assert "can be corrected" not in said and "contradicts" not in said


def test_a_compensation_that_undid_nothing_is_shown_as_disputed_and_offered_once(tmp_path):
    ticket = SagaFixture(Ticket).given(Booked(), Cancel(), FARE.succeeded)
    saga = details(ticket.given(reply(FARE.undone, NothingToUndo())), tmp_path)
    assert ([call["state"] for call in calls_of(saga)], findings(saga)) == (
        ["disputed"],
        ["give_back confirmed"],
    )
