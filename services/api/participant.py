"""A participant's definition: the operations it carries out, and how."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar

from pydantic import BaseModel

from ...shared.callables import is_async, takes
from ...shared.errors import DefinitionError, parsed
from ...shared.outbox.application import InOutbox
from ...shared.process import Process
from ...shared.settings import Settings
from ...shared.values import check_name
from ...shared.wire.messages import Event, Operation
from .call import Call, NotNow, Pending, Refused
from .ledger import Effect, LedgerView
from .limits import Limit, parse_limit

C = TypeVar("C", bound=BaseModel)
R = TypeVar("R", bound=BaseModel)
F = TypeVar("F", bound=Callable[..., Any])

Action = Callable[[C, Call], R | Refused | None]
UndoHandler = Callable[[C, R, Call], Refused | None]
ExternalAction = Callable[[C, Call], Awaitable[R | Refused | Pending | NotNow | None]]
ExternalUndo = Callable[[C, R, Call], Awaitable[Refused | Pending | NotNow | None]]


class Service(Protocol):
    """The running participant, as its `resource` sees it."""

    settings: Settings

    async def record(self, idempotency_key: str, outcome: BaseModel | Refused | None) -> None:
        """For a webhook: commit the outcome of an external call. Safe to repeat."""


class OutboxRelay(Protocol):
    @property
    def under_way(self) -> int: ...

    async def run(self) -> None: ...


class ApplicationOutbox(Protocol):
    """What a participant needs of `sagalab.coordinator.Outbox`."""

    def attach(self, participant: str) -> None: ...
    def relay(self, process: Process, in_outbox: InOutbox) -> OutboxRelay: ...


@dataclass(frozen=True)
class CommandHandler:
    function: Callable[..., Any]
    is_external: bool
    lookup: Callable[..., Awaitable[Any]] | None = None
    abandon: Callable[..., Awaitable[Any]] | None = None


class Participant:
    """A service that carries out sagas' commands.

    `sqlite` and `postgres` are the migrations of its own tables, oldest first. It keeps its records
    in PostgreSQL if it declares `postgres` and `database_url` is set. `events` are the domain
    events that it may publish. `options` are the names that it reads from `settings.options`, which
    lets a lab refuse a misspelt one. It keeps and relays the `outbox` of an application that
    shares its database. With `orm`, handlers use Django's models, or get a SQLAlchemy session as
    `call.tx`, inside the transaction that records their outcome.
    """

    def __init__(
        self,
        name: str,
        *,
        sqlite: Sequence[str] = (),
        postgres: Sequence[str] | None = None,
        events: Sequence[type[Event]] = (),
        options: Sequence[str] | None = None,
        outbox: ApplicationOutbox | None = None,
        orm: Literal["django", "sqlalchemy"] | None = None,
    ) -> None:
        self.name = parsed("participant", check_name, name, DefinitionError)
        if isinstance(sqlite, str) or isinstance(postgres, str):
            raise DefinitionError(f"participant {name}: give its migrations as a list")
        if isinstance(options, str):
            raise DefinitionError(f"participant {name}: give its options as a list")
        if orm not in (None, "django", "sqlalchemy"):
            raise DefinitionError(
                f'participant {name}: orm is "django" or "sqlalchemy", not {orm!r}'
            )
        self.orm = orm
        self.sqlite = sqlite
        self.postgres = postgres
        self.events = set(events)
        self.options = options
        self.outbox = outbox
        if outbox:
            outbox.attach(name)
        # Both are keyed by the name of a command, which is an action or a compensation.
        self.operations: dict[str, Operation[Any, Any]] = {}
        self.handlers: dict[str, CommandHandler] = {}
        # By the name of the operation.
        self.limits: dict[str, Limit] = {}
        self.list_effects: Callable[[LedgerView], Iterable[Effect]] | None = None
        self.invariants: list[Callable[[LedgerView], Iterable[str]]] = []
        self.set_up: Callable[[Any, Settings], None] | None = None
        self.after_failure: Callable[[str, Call], None] | None = None
        self.open_resource: Callable[[Service], AbstractAsyncContextManager[Any]] = nullcontext

    def action(self, operation: Operation[C, R]) -> Callable[[Action[C, R]], Action[C, R]]:
        """`(command, call)` does the work in `call.tx`. A refusal or an error rolls it back."""
        return self._handles(operation, operation.name, "command, call")

    def undo(self, operation: Operation[C, R]) -> Callable[[UndoHandler[C, R]], UndoHandler[C, R]]:
        """`(command, result, call)` undoes an action that succeeded, in `call.tx`."""
        return self._handles(operation, operation.undo, "command, result, call")

    def external(
        self,
        operation: Operation[C, R],
        *,
        lookup: ExternalAction[C, R] | None = None,
        abandon: ExternalAction[C, R] | None = None,
        rate: str | None = None,
        concurrency: int | None = None,
    ) -> Callable[[ExternalAction[C, R]], ExternalAction[C, R]]:
        """`async (command, call)` asks a provider. An error or a timeout means unknown.

        It is then tried again, through `lookup` first; None from that means "never seen". `lookup`
        is also asked before the participant says that it knows nothing of an action.

        `abandon` tells the provider that an undecided call is no longer wanted, and returns the
        outcome as `lookup` does. `rate`, such as "10/s", and `concurrency` limit all requests for
        this operation and its compensation, over all of the participant's processes.
        """
        try:
            if limit := parse_limit(rate, concurrency):
                self.limits[operation.name] = limit
        except ValueError as error:
            raise DefinitionError(f"participant {self.name}: {operation.name}: {error}") from None
        return self._handles(operation, operation.name, "command, call", True, lookup, abandon)

    def external_undo(
        self, operation: Operation[C, R]
    ) -> Callable[[ExternalUndo[C, R]], ExternalUndo[C, R]]:
        """`async (command, result, call)` asks a provider to undo an action that succeeded."""
        return self._handles(operation, operation.undo, "command, result, call", True)

    def ledger(self, function: F) -> F:
        """`(view)` lists the effects that took place. Without it the audit says "not audited".

        If it yields them, the audit never holds them all in memory.
        """
        self.list_effects = function
        return function

    def invariant(self, function: F) -> F:
        """`(view)` yields a sentence for each inconsistency in the participant's own data."""
        self.invariants.append(function)
        return function

    def setup(self, function: F) -> F:
        """`(tx, settings)` runs at each start, after the migrations."""
        self.set_up = function
        return function

    def on_failure(self, function: F) -> F:
        """`(reason, call)` runs in the transaction that records a failure or a fence."""
        self.after_failure = function
        return function

    def resource(
        self, function: Callable[[Service], AsyncIterator[Any]]
    ) -> Callable[[Service], AsyncIterator[Any]]:
        """`async (service)` yields `call.resource`, such as an HTTP client."""
        if not any(map(inspect.isasyncgenfunction, (function, inspect.unwrap(function)))):
            raise DefinitionError(
                f"participant {self.name}: a resource is an `async def` that yields"
            )
        self.open_resource = asynccontextmanager(function)
        return function

    def check(self) -> None:
        """Make the checks that have to wait until all handlers are declared."""
        if not (self.operations or self.outbox):
            raise DefinitionError(f"participant {self.name} handles no operation")
        for command in self.operations.keys() - self.handlers.keys():
            raise DefinitionError(f"participant {self.name} has no handler for {command}")

    def _handles(
        self,
        operation: Operation[Any, Any],
        command: str | None,
        parameters: str,
        is_external: bool = False,
        lookup: Callable[..., Awaitable[Any]] | None = None,
        abandon: Callable[..., Awaitable[Any]] | None = None,
    ) -> Callable[[F], F]:
        def refuse(mistake: str) -> DefinitionError:
            return DefinitionError(f"participant {self.name}: {mistake}")

        if operation.participant != self.name:
            raise refuse(f"{operation.name} belongs to {operation.participant}")
        if command is None:
            raise refuse(f"{operation.name} declares no undo")
        for role, helper in (("lookup", lookup), ("abandon", abandon)):
            if helper and not is_async(helper):
                raise refuse(f"{operation.name}'s {role} must be async, as it calls out")
            if helper and not takes(helper, 2):
                raise refuse(f"{operation.name}'s {role} must take (command, call)")

        def decorate(function: F) -> F:
            if command in self.handlers or self.operations.get(command, operation) is not operation:
                raise refuse(f"{command} is handled twice")
            name = getattr(function, "__name__", f"the handler of {command}")
            if is_external and not is_async(function):
                raise refuse(f"{name} must be async, as it calls out")
            if not is_external and inspect.iscoroutinefunction(function):
                raise refuse(f"{name} must be plain, as it is in a transaction")
            if not takes(function, len(parameters.split(","))):
                raise refuse(f"{name} must take ({parameters})")
            self.handlers[command] = CommandHandler(function, is_external, lookup, abandon)
            self.operations |= dict.fromkeys(operation.commands, operation)
            self.events |= {r.model for r in operation.replies if issubclass(r.model, Event)}
            return function

        return decorate

    def __repr__(self) -> str:
        return f"<participant {self.name}>"
