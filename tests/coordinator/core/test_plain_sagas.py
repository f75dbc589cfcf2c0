"""What the engine does for a plain `Saga`: money at risk, and the step that a reply answers."""

import sqlite3
from contextlib import closing
from decimal import Decimal

from pydantic import BaseModel
from stores import differences, write_fixture

from sagalab.coordinator import Saga, Standing, deadline, on
from sagalab.coordinator.migrations.uncounted_money import recounted
from sagalab.coordinator.storage import history, queries
from sagalab.coordinator.testing import SagaFixture, reply, wait
from sagalab.shared import Message, Operation
from sagalab.shared.contracts.purchase import CHARGE, Charge, PurchaseRequested


class Close(Message, type="close"):
    pass


class Instalments(Saga, type="instalments"):
    operations = (CHARGE,)
    answered: list[str | None] = []

    @on(PurchaseRequested, starts=True)
    def start(self, event, ctx):
        self.answered.append(ctx.step)
        self.send_both(ctx)
        ctx.schedule("resend")

    @deadline("resend", after="1s")
    def send_both(self, ctx):
        ctx.send(CHARGE, Charge(amount_cents=1000), step="first")
        ctx.send(CHARGE, Charge(amount_cents=200), step="second")

    @on(CHARGE.succeeded)
    def charged(self, event, ctx):
        self.answered.append(ctx.step)
        ctx.undo(CHARGE, Charge(amount_cents=1000), step=ctx.step)

    @on(CHARGE.undone)
    def refunded(self, event, ctx):
        self.answered.append(f"{ctx.saga_id} {ctx.step}")

    @on(Close)
    def close(self, event, ctx):
        ctx.end()


def started(saga=Instalments):
    return SagaFixture(saga).given(PurchaseRequested())


def test_a_command_is_at_risk_until_it_is_refused_or_undone():
    saga = started().then(at_risk_cents=1200)
    # The saga has no handler for a refusal, and then sends the refused command again.
    saga.when(reply(CHARGE.failed, step="second")).then(verdict="rejected", at_risk_cents=1000)
    saga.when(wait("1s"), reply(CHARGE.succeeded, step="first")).then(at_risk_cents=1000)
    saga.when(CHARGE.undo_failed).then(at_risk_cents=1000)
    saga.when(CHARGE.undone).then(at_risk_cents=0)
    assert saga.state.answered == [None, "first", "s-1 first"]
    saga.when(reply(CHARGE.succeeded, step="second")).then(at_risk_cents=200)
    saga.when(Close()).then(at_risk_cents=0)


def test_a_sagas_own_figure_counts_even_if_it_is_zero():
    class Insured(Instalments):
        def standing(self):
            return Standing(status="open", at_risk_cents=0)

    class Named(Instalments):
        def standing(self):
            return Standing(status="paying")

    started(Insured).then(at_risk_cents=0)
    started(Named).then(status="paying", at_risk_cents=1200)


def test_a_saga_of_the_first_release_gets_its_figure_and_replays_without_a_difference(tmp_path):
    saga = started().given(reply(CHARGE.failed, step="second"), wait("1s"))
    path = write_fixture(tmp_path, saga)["instalments"]
    instances = "SELECT instance FROM history ORDER BY id"
    with closing(sqlite3.connect(path)) as db, db:
        counted = db.execute(instances).fetchall()
        db.execute("UPDATE sagas SET at_risk_cents = 0")
        db.execute(
            "UPDATE history"
            " SET instance = json_remove(instance, '$.at_stake_cents', '$.standing.at_risk_cents'),"
            " changes = iif(changes ->> 'fields' ISNULL, NULL,"
            " json_object('fields', changes ->> 'fields'))"
        )
        db.execute("DELETE FROM parts WHERE name != 'fields'")
    assert differences(path, Instalments) == []

    with closing(sqlite3.connect(path)) as db, db:
        history.recount(db, recounted(db, Instalments))
        assert history.state_of(db, "s-1").parts == saga.stored.parts
        assert db.execute(instances).fetchall() == counted, "a reset may go back to any row"
    assert queries.run(path, queries.sagas())["at_risk_cents"] == 1000
    assert differences(path, Instalments) == []


def test_an_amount_counts_whatever_its_type():
    class Toll(BaseModel):
        amount_cents: Decimal

    class Bridge(Saga, type="bridge"):
        @on(PurchaseRequested, starts=True)
        def cross(self, event, ctx):
            ctx.send(Operation("booth", "toll", Toll), Toll(amount_cents=Decimal(250)))

    SagaFixture(Bridge).given(PurchaseRequested()).then(at_risk_cents=250)
