"""The plain `Saga` API, changes of version, and the mistakes that an import reports."""

from datetime import datetime, timedelta

import pytest

from sagalab.coordinator import Saga, StepSaga, compensation, deadline, on, step, upgrade
from sagalab.coordinator.core import decide as core
from sagalab.coordinator.core.saga import StateMismatch
from sagalab.coordinator.processing import offline
from sagalab.coordinator.testing import SagaFixture, wait
from sagalab.shared import Message, Nothing, Operation
from sagalab.shared.errors import DefinitionError


class Added(Message):
    cart: str
    item: str = "tea"


class Opened(Message):
    cart: str


class Paid(Message):
    cart: str


class Reviewed(Message):
    cart: str


REMIND = Operation("mailer", "remind", Nothing)
UNDOABLE = Operation("stock", "hold", Nothing, undo="free")


class Cart(Saga, type="cart"):
    operations = (REMIND,)

    items: list[str] = []
    touched: datetime | None = None
    token: str = ""
    reviewed: bool = False

    @on(Opened, by="cart", starts=True)
    def opened(self, event, ctx):
        self.token = ctx.new_id("token")

    @on(Added, by="cart", starts=True, repeats=True)
    def added(self, event, ctx):
        self.items.append(event.item)
        self.touched = ctx.now
        ctx.schedule("idle")
        if event.item == "poison":
            raise ValueError("poison")

    @deadline("idle", after="1h")
    def idle(self, ctx):
        ctx.send(REMIND, Nothing())

    @on(Paid, by="cart")
    def paid(self, event, ctx):
        ctx.end("paid")

    @on(Reviewed, by="cart", after_end=True)
    def review(self, event, ctx):
        self.reviewed = True


def test_events_are_associated_by_their_field():
    saga = SagaFixture(Cart).given(Added(cart="a"), Added(cart="b", item="jam"), Paid(cart="b"))
    assert saga.then(status="open").state.items == ["tea"]
    assert saga.about("b").then(status="paid").state.items == ["jam"]


@pytest.mark.parametrize("order", [1, -1])
def test_either_starter_starts_it_and_only_the_one_that_repeats_runs_twice(order):
    starters = [Opened(cart="a"), Added(cart="a")][::order]
    saga = SagaFixture(Cart).given(*starters)
    saga.when(Opened(cart="a")).then(verdict="duplicate")
    assert saga.when(Added(cart="a")).then(verdict="applied").state.items == ["tea", "tea"]


def test_an_orphan_waits_for_the_start():
    saga = SagaFixture(Cart).when(Paid(cart="a")).then(verdict="orphan", status="unstarted")
    saga.when(Added(cart="a")).then(status="paid", ended=True)


def test_scheduling_again_moves_a_deadline_and_ending_cancels_it():
    saga = SagaFixture(Cart).given(Added(cart="a"), wait("59m"), Added(cart="a"))
    saga.when(wait("59m")).then(sent=[]).when(wait("1m")).then(sent=["remind"], scheduled=[])
    saga.when(Added(cart="a"), Paid(cart="a"), wait("1d")).then(sent=[])


def test_the_firing_of_an_earlier_arming_runs_no_handler():
    state = SagaFixture(Cart).given(Added(cart="a"), Added(cart="a")).stored
    firings = [offline.envelope("idle", "a", {}, arming=arming) for arming in (1, 2)]
    verdicts = [core.decide(Cart, "a", state, firing, 0).verdict for firing in firings]
    assert verdicts == ["rejected", "applied"]


def test_after_the_end_only_handlers_that_ask_for_it_run():
    saga = SagaFixture(Cart).given(Added(cart="a"), Paid(cart="a"))
    saga.when(Added(cart="a")).then(verdict="rejected", note="the saga has ended as paid")
    assert saga.when(Reviewed(cart="a")).then(status="paid", ended=True).state.reviewed


def test_time_and_ids_come_from_the_record():
    saga = SagaFixture(Cart).given(Opened(cart="a"), Opened(cart="b"))
    began, token = saga.now, saga.state.token
    assert saga.given(wait("5m"), Added(cart="a")).state.touched == began + timedelta(minutes=5)
    assert token == SagaFixture(Cart).given(Opened(cart="a")).state.token
    assert token != saga.about("b").state.token


def test_a_handler_that_raises_leaves_no_trace():
    saga = SagaFixture(Cart).given(Added(cart="a"))
    with pytest.raises(ValueError, match="poison"):
        saga.when(Added(cart="a", item="poison"))
    assert saga.state.items == ["tea"]


class Renamed(Saga, type="cart", version=3):
    lines: list[str] = []
    total: int = 0

    @on(Opened, by="cart", starts=True)
    def opened(self, event, ctx):
        pass

    @on(Paid, by="cart")
    def paid(self, event, ctx):
        pass


class Upgraded(Renamed):
    @staticmethod
    @upgrade(from_version=1)
    def rename(state):
        return {"lines": state["items"]}

    @staticmethod
    @upgrade(from_version=2)
    def count(state):
        return state | {"total": len(state["lines"])}


def pay_under(code, before):
    state = before.copy()
    core.decide(code, "a", state, offline.envelope("Paid", "a", {"cart": "a"}), 0)
    return state


def test_stored_state_passes_through_each_upgrade_once():
    after = pay_under(Upgraded, SagaFixture(Cart).given(Added(cart="a")).stored)
    assert (after.instance.version, after.parts["fields"]) == (3, '{"lines":["tea"],"total":1}')
    assert pay_under(Upgraded, after).parts == after.parts
    with pytest.raises(StateMismatch, match="written by newer code"):
        pay_under(Cart, after)


def test_without_an_upgrade_the_refusal_names_saga_field_and_version():
    with pytest.raises(StateMismatch, match=r"cart a, stored by version 1, .*version 3: items"):
        pay_under(Renamed, SagaFixture(Cart).given(Added(cart="a")).stored)


def define(base, annotations=None, /, *, type="odd", version=1, **members):
    """What a class statement does. Each member is `(decorator, function)`."""
    namespace = {"__module__": __name__, "__annotations__": annotations or {}}
    for name, (decorate, function) in members.items():
        function.__name__ = name
        namespace[name] = decorate(function)
    return base.__class__("Odd", (base,), namespace, type=type, version=version)


def handler(*arguments, **options):
    return on(*arguments, **options), lambda self, event, ctx: None


def plan(**steps):
    members = {name: (declared, lambda self: Nothing()) for name, declared in steps.items()}
    return define(StepSaga, {"request": Opened}, **members)


async def asynchronous(self, event, ctx):
    pass


MISTAKES = {
    "nothing starts it": lambda: define(Saga, paid=handler(Paid)),
    "is not a name": lambda: define(Cart, type="My Cart"),
    "version must be a whole number": lambda: define(Cart, version=0),
    "no field 'card'; did you mean 'cart'": lambda: define(Cart, a=handler(Paid, by="card")),
    "paid and again both handle Paid": lambda: define(Cart, again=handler(Paid)),
    "field 'owner' needs a default": lambda: define(Cart, {"owner": str}),
    "is async": lambda: on(Paid)(asynchronous),
    r"must take \(self, event, ctx\)": lambda: on(Paid)(lambda self: None),
    "@on takes a Message class": lambda: on("Paid"),
    "deadline late: 5 has no unit": lambda: deadline("late", after="5"),
    "both a deadline and a message": lambda: define(
        Cart, a=(deadline("Paid", after="1s"), lambda self, ctx: None)
    ),
    "upgrade from version 1 needs": lambda: define(
        Cart, a=(upgrade(from_version=1), lambda state: state)
    ),
    "declare its starting Message": lambda: define(StepSaga),
    "it has no @step": plan,
    "@step takes an Operation": lambda: step("hold"),
    "no step 'frist'; did you mean 'first'": lambda: plan(
        first=step(UNDOABLE), second=step(UNDOABLE, after="frist")
    ),
    "no step 'b'": lambda: plan(a=step(UNDOABLE), undo=compensation("b")),
    "waits for itself": lambda: plan(a=step(UNDOABLE, after="b"), b=step(UNDOABLE, after="a")),
    "step a cannot be undone": lambda: plan(a=step(REMIND)),
    "both the point of no return": lambda: plan(
        a=step(REMIND, point_of_no_return=True), b=step(REMIND, point_of_no_return=True)
    ),
    "must come before or after a": lambda: plan(
        a=step(REMIND, point_of_no_return=True), b=step(UNDOABLE)
    ),
    "the name 'result' is taken": lambda: plan(result=step(UNDOABLE)),
    "on_cancel would never be called": lambda: plan(a=step(UNDOABLE), on_cancel=lambda f: f),
    "stock.succeeded has two meanings": lambda: plan(
        a=step(UNDOABLE), b=step(Operation("stock", "pick", Nothing, result=Paid, undo="drop"))
    ),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_reported_when_the_class_is_made(message):
    with pytest.raises(DefinitionError, match=message):
        MISTAKES[message]()


def test_on_error_is_inherited_also_through_a_base_with_no_type():
    class Parking(Saga, on_error="park"):
        pass

    class Parked(Parking, Cart, type="parked"):
        pass

    class Child(Parked):
        pass

    class Stalled(Child, on_error="stall"):
        pass

    modes = [saga.definition.on_error for saga in (Cart, Parked, Child, Stalled)]
    assert modes == ["stall", "park", "park", "stall"]
    with pytest.raises(DefinitionError, match='on_error must be "stall" or "park", not \'skip\''):

        class Odd(Cart, on_error="skip"):
            pass
