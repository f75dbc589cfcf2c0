"""What `decide` asks of whatever handles one saga's records, and the engine of a plain `Saga`."""

from typing import Any, NamedTuple, Protocol

from . import money
from .context import Context
from .definition import Deadline, Handler
from .fields import Fields
from .instance import FunctionFailure, Standing, Verdict
from .state import Changes, SagaState


class Conclusion(NamedTuple):
    standing: Standing
    # It may also have parts that have not changed.
    changes: Changes
    failure: FunctionFailure | None = None
    at_stake_cents: int | None = None
    # The number of a round that this record has begun.
    new_round: int | None = None
    has_kept: bool = False


class Engine(Protocol):
    def handle(self, declared: Handler | Deadline, *arguments: Any) -> Verdict | None:
        """Call the method."""

    def on_keyed_deadline(self, name: str, ctx: Context) -> Verdict:
        """For the deadline of one step, wait or timer, which no method declares."""

    def on_rejected(self, ctx: Context) -> Verdict | None:
        """Sees each `operation.rejected` first. None leaves it to a declared handler."""

    def conclude(self, ctx: Context) -> Conclusion:
        """At the end of each record."""

    def view(self) -> Any:
        """The object of the saga's class, as a test or an invariant sees it."""

    def close(self) -> None:
        """Let go of its parts, which refer to each other. That spares the garbage collector."""


class HandlerEngine:
    """The saga's own methods decide everything. The engine only counts its money."""

    def __init__(self, fields: Fields, state: SagaState) -> None:
        self._fields = fields
        self._state = state

    def handle(self, declared: Handler | Deadline, *arguments: Any) -> Verdict | None:
        verdict: Verdict | None = getattr(self._fields.read(), declared.method)(*arguments)
        return verdict

    def on_keyed_deadline(self, name: str, ctx: Context) -> Verdict:
        return ctx.reject("this version of the saga has no such deadline")

    def on_rejected(self, ctx: Context) -> Verdict | None:
        return None

    def conclude(self, ctx: Context) -> Conclusion:
        saga, changes = self._fields.read(), Changes()
        standing = saga.standing()
        self._fields.write(changes)
        amounts = {action: money.cents_in(command) for action, command in ctx.actions.items()}
        cents = money.count(saga.definition, self._state, ctx.message, amounts, changes)
        return Conclusion(standing, changes, at_stake_cents=cents)

    def view(self) -> Any:
        return self._fields.read()

    def close(self) -> None:
        self._state.engine = None
