"""A user's app: lend a book, then post a notice. The post office keeps no ledger."""

from pydantic import BaseModel

from sagalab.coordinator import StepSaga, deadline, step
from sagalab.services import Effect, Participant
from sagalab.shared import Message, Operation


class LoanRequested(Message, type="loan.requested"):
    title: str = "Middlemarch"


class Book(BaseModel):
    title: str


LEND = Operation("shelf", "lend", Book, undo="take-back")
NOTIFY = Operation("post", "notify", Book, undo="retract")


class Loan(StepSaga, type="loan"):
    request: LoanRequested

    @step(LEND)
    def book(self) -> Book:
        return Book(title=self.request.title)

    @step(NOTIFY, after="book")
    def notice(self) -> Book:
        return Book(title=self.request.title)

    def on_start(self, event, ctx):
        ctx.schedule("reminder")
        super().on_start(event, ctx)

    @deadline("reminder", after="14d")
    def on_reminder(self, ctx):
        ctx.note = "still not lent"


shelf = Participant("shelf", sqlite=["CREATE TABLE moves (operation_id TEXT, kind TEXT)"])
post = Participant("post")


@shelf.action(LEND)
def lend(command, call):
    call.tx.execute("INSERT INTO moves VALUES (?, 'lend')", (call.operation_id,))


@shelf.undo(LEND)
def take_back(command, result, call):
    call.tx.execute("INSERT INTO moves VALUES (?, 'take-back')", (call.operation_id,))


@shelf.ledger
def moves(view):
    return [Effect(*row) for row in view.tx.execute("SELECT * FROM moves")]


@post.action(NOTIFY)
def notify(command, call):
    return None


@post.undo(NOTIFY)
def retract(command, result, call):
    return None


app = [Loan, shelf, post]
