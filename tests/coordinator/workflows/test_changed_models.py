"""A workflow's stored results and messages under changed models: read rightly, or refused."""

import sqlite3
from contextlib import closing
from enum import StrEnum
from functools import partial

import pytest
from pydantic import BaseModel, create_model
from stores import refusal, write_fixture

from sagalab.coordinator import Flow, Key, Saga, Workflow, on, upgrade
from sagalab.coordinator.core.saga import StateMismatch
from sagalab.coordinator.storage import queries
from sagalab.coordinator.storage.queries import open_workflows
from sagalab.coordinator.testing import SagaFixture, again, reply, to
from sagalab.shared import Message, Nothing, Operation, Question
from sagalab.shared.errors import DefinitionError

Route = StrEnum("Route", {"SHOP": "resell", "BIN": "scrap"})
NewRoute = StrEnum("NewRoute", {"SHOP": "shop", "BIN": "scrap"})
Total = create_model("Total", total=(int, 0))
Cents = create_model("Cents", cents=(int, 0))


class Returned(Message):
    pass


class Signed(Message):
    pass


def in_cents(old):
    return {"cents": 100 * old["total"]}


def upgrading(function=in_cents, name="method", **what):
    def method(data):
        return function(data)

    method.__name__ = name
    return {name: staticmethod(upgrade(from_version=1, **what)(method))}


def workflow(function, returns=None, version=1, name="refund", request=Returned, **members):
    async def run(self, flow: Flow) -> returns:
        return await function(flow)

    members = {"receives": (Signed,), "__annotations__": {"request": request}, **members}
    namespace = {"run": run, "__module__": __name__, **members}
    return type("Refund", (Workflow,), namespace, type=name, version=version)


def returning(returns, value, version=1, **members):
    async def function(flow):
        return value

    return workflow(function, returns, version, **members)


# The old type and value, the new type, and what the refusal names.
CHANGES = {
    "a field": (Total, Total(total=7), Cents, "'value.total'"),
    "a field in a list": (list[Total], [Total(total=7)], list[Cents], r"'value\[\].total'"),
    "a member": (Route, Route.SHOP, NewRoute, "'shop'"),
    "a member as a key": (dict[Route, int], {Route.SHOP: 1}, dict[NewRoute, int], "resell"),
    "a member that no result has yet": (Route, Route.BIN, NewRoute, '"resell"'),
    "such a member as a key": (dict[Route, int], {}, dict[NewRoute, int], '"resell"'),
    "nothing to something": (None, None, Total, "value"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_that_breaks_stored_results_is_refused(change):
    old, value, new, words = CHANGES[change]
    saga = SagaFixture(returning(old, value)).given(Returned())
    with pytest.raises(StateMismatch, match=f"{words}.*result=True"):
        saga.deploy(returning(new, None, 2))


def test_a_wider_result_needs_nothing():
    class Wider(BaseModel):
        total: float = 0
        note: str = ""

    saga = SagaFixture(returning(Total, Total(total=7))).given(Returned())
    saga.deploy(returning(Wider | None, None)).then(result=Wider(total=7))


def test_a_wrong_annotation_that_has_parked_its_workflows_can_be_mended():
    saga = SagaFixture(returning(int, "seven")).given(Returned()).then(parked=True)
    saga.deploy(returning(str, "seven")).when("retry").then(result="seven")


def test_an_upgrade_reaches_a_result_and_must_stay_while_the_result_does():
    saga = SagaFixture(returning(Total, Total(total=7))).given(Returned())
    saga.deploy(returning(Cents, None, 2, **upgrading(result=True, was=Total)))
    saga.then(result=Cents(cents=700))
    with pytest.raises(StateMismatch, match=r"'value\.total' is dropped"):
        saga.deploy(returning(Cents, None, 3))


def test_an_upgrade_that_an_old_result_would_slip_past_is_refused():
    Shifted = StrEnum("Shifted", {"SHOP": "scrap", "BIN": "burn"})
    shift = upgrading({"resell": "scrap", "scrap": "burn"}.get, result=True, was=Route)
    saga = SagaFixture(returning(Route, Route.BIN)).given(Returned())
    with pytest.raises(StateMismatch, match="also fits a later version"):
        saga.deploy(returning(Shifted, None, 2, **shift))


def test_a_parent_reads_its_childs_old_result_and_request_through_the_childs_upgrades():
    Asked = create_model("Asked", __base__=Message, total=(int, 0))
    AskedInCents = create_model("Asked", __base__=Message, cents=(int, 0))

    def parent_of(child, request):
        async def function(flow):
            result = await flow.child("part", child, request)
            await flow.receive("signature", Signed)
            return result.model_dump()

        return workflow(function, dict, name="parent", children=(child,))

    upgrades = upgrading(result=True, was=Total)
    upgrades |= upgrading(name="of_request", message=AskedInCents, was=Asked)
    old = returning(Total, Total(total=7), request=Asked)
    new = returning(Cents, None, 2, request=AskedInCents, **upgrades)
    saga = SagaFixture(parent_of(old, Asked(total=2))).given(Returned())
    saga.deploy(parent_of(new, AskedInCents(cents=200))).when(Signed())
    saga.then(result={"cents": 700})


def test_a_store_that_recorded_no_shape_is_judged_by_its_results(tmp_path):
    old = returning(Total, Total(total=7))
    path = write_fixture(tmp_path, SagaFixture(old).given(Returned()))["refund"]
    with closing(sqlite3.connect(path)) as db, db:
        gone = "'$.setup.code.result', '$.setup.code.upgrades', '$.checked_code'"
        db.execute(f"UPDATE control SET details = json_remove(details, {gone})")
    assert refusal(path, old) is None
    assert "'value.total' is dropped" in refusal(path, returning(Cents, None))
    assert refusal(path, returning(Cents, None, 2, **upgrading(result=True, was=Total))) is None


@pytest.mark.parametrize("place", ["step", "received", "inbox", "business key"])
def test_an_upgrade_must_stay_while_an_open_workflow_keeps_the_old_message(place):
    def code(version, field, upgraded=False):
        Paid = create_model("Paid", __base__=Message, **{field: (int, 0)})
        look = Operation("desk", "look", Nothing, result=Total if field == "total" else Cents)

        async def function(flow):
            if place == "step":
                await flow.step("look", look, Nothing(), harmless=True)
            if place == "received":
                await flow.receive("payment", Paid)
            await flow.receive("signature", Signed)

        message = look.succeeded if place == "step" else Paid
        declared = {"operations": (look,)} if place == "step" else {"receives": (Signed, Paid)}
        upgrades = upgrading(message=message, was=Total) if upgraded else {}
        return workflow(function, None, version, **declared, **upgrades), message

    old, message = code(1, "total")
    sent = reply(message, Total(total=7)) if place == "step" else message(total=7)
    saga = SagaFixture(old).given(Returned(), to(Key(order=1), sent) if " " in place else sent)
    saga.deploy(code(2, "cents", upgraded=True)[0])
    with pytest.raises(StateMismatch, match=r"has a stored message.*'total' is dropped"):
        saga.deploy(code(3, "cents")[0])


@pytest.mark.parametrize("recipient", ["s-1", Key(order=1).id])
def test_a_message_in_an_old_shape_is_still_the_one_that_its_sender_sent(recipient):
    def code(version, field):
        Asked = create_model("Asked", __base__=Question[int], **{field: (int, 0)})

        async def function(flow):
            await flow.correlate("order", order=1)
            for n in range(9):
                flow.reply(await flow.receive(f"question-{n}", Asked), n)

        upgrades = upgrading(message=Asked, was=Total) if version > 1 else {}
        return workflow(function, None, version, receives=(Asked,), **upgrades), Asked

    old, Asked = code(1, "total")
    saga = SagaFixture(old).given(Returned())
    first, second = Asked(total=1), Asked(total=2)
    ask = (lambda message: message) if recipient == "s-1" else partial(to, Key(order=1))
    saga.given(ask(first)).deploy(code(2, "cents")[0])
    saga.when(ask(second)).then(answers=[1])
    saga.when(again(first)).then(verdict="duplicate", waiting_for=["question-2"])


def test_only_a_workflow_declares_an_upgrade_of_its_result():
    with pytest.raises(DefinitionError, match="only a workflow has a result"):

        class Plain(Saga, type="plain", version=2):
            method = upgrading(result=True, was=Total)["method"]

            @on(Returned, starts=True)
            def returned(self, event, ctx):
                pass

    with pytest.raises(DefinitionError, match="the result of `run` from version 1 would never"):
        returning(int, 1, 2, **upgrading(result=True, was=int))


def test_the_sample_of_many_open_workflows_has_one_from_each_place(tmp_path, monkeypatch):
    monkeypatch.setattr(open_workflows, "SAMPLE_MAX", 3)
    monkeypatch.setattr(open_workflows, "PARTITION_SAMPLE_MIN", 1)

    async def function(flow):
        await flow.receive("first", Signed)
        await flow.receive("second", Signed)

    saga = SagaFixture(workflow(function))
    for number in range(9):
        saga.about(f"r-{number}").given(Returned())
    path = write_fixture(tmp_path, saga.given(Signed()))["refund"]
    assert [row[0] for row in queries.run(path, queries.open_functions())] == ["r-0", "r-8", "r-1"]
