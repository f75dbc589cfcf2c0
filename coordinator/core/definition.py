"""What a saga class declares, as data: the decorators that declare it, and their checks."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from functools import lru_cache
from typing import Any, Literal, TypeVar

from pydantic import BaseModel

from ...shared.callables import is_async, takes
from ...shared.errors import DefinitionError, parsed, suggest
from ...shared.values import Json, parse_duration
from ...shared.wire.aliases import wire_name
from ...shared.wire.messages import Event, Message, Operation, Reply, SourcedEvent, check_type
from . import backoff
from .operator_messages import OPERATOR_MESSAGES

F = TypeVar("F", bound=Callable[..., Any])
D = TypeVar("D")

# What a handler's error stops: every saga of its type, or only the saga that it was handling.
OnError = Literal["stall", "park"]

# Followed by a key, these name a step's own timeout, and a workflow's timer or wait.
STEP_TIMEOUT_PREFIX, TIMER_PREFIX = _KEYED_PREFIXES = ("timeout.", "timer.")
# The deadline of a schedule. It is armed with its due time, in seconds since 1970.
SCHEDULE_DUE = "schedule.due"


@dataclass(frozen=True)
class MessageUpgrade:
    from_version: int
    method: str
    message_type: str
    was: type[BaseModel]
    function: Callable[[Json], Json]


@dataclass(frozen=True)
class ResultUpgrade:
    from_version: int
    method: str
    # The type that `run` returned in that version.
    was: Any


@dataclass(frozen=True)
class Handler:
    message_type: str
    model: type[BaseModel]
    method: str
    by: str | None = None
    starts: bool = False
    repeats: bool = False
    after_end: bool = False
    # A reply is addressed to this saga type; any other event has to be subscribed to.
    is_reply: bool = False
    # Oldest first.
    upgrades: tuple[MessageUpgrade, ...] = ()
    # The part of the engine that has the method. Empty if the saga's own class has it.
    part: str = ""

    @property
    def id_key(self) -> str | None:
        """The key of the field `by` in the message's data."""
        return self.by and wire_name(self.model, self.by)

    @property
    def is_request(self) -> bool:
        """Whether an application sends it, and hears of a rejection. Others report facts."""
        is_fact = self.is_reply or issubclass(self.model, Event)
        return not is_fact and self.model not in OPERATOR_MESSAGES


@dataclass(frozen=True)
class Deadline:
    name: str
    # Without a duration it is armed like any other, and fires only in a test or the explorer.
    after_s: float | None
    method: str
    part: str = ""


@dataclass(frozen=True)
class Upgrade:
    from_version: int
    method: str


@dataclass(frozen=True)
class Step:
    name: str
    operation: Operation[Any, Any]
    after: tuple[str, ...] = ()
    point_of_no_return: bool = False
    harmless: bool = False
    # Every step that waits for this one, directly or not.
    later: frozenset[str] = frozenset()
    undo_method: str | None = None
    # The method that returns its command, and the versions that have it.
    method: str = ""
    since: int = 1
    removed_in: int | None = None
    # Its own timeout, in place of the saga's.
    timeout_s: float | None = None


@dataclass
class Definition:
    type: str
    version: int
    handlers: dict[str, Handler] = field(default_factory=dict)
    deadlines: dict[str, Deadline] = field(default_factory=dict)
    upgrades: dict[int, Upgrade] = field(default_factory=dict)
    # The steps of a saga that starts now.
    steps: dict[str, Step] = field(default_factory=dict)
    # The steps of each version in which they changed, oldest first.
    plans: dict[int, dict[str, Step]] = field(default_factory=dict)
    operations: list[Operation[Any, Any]] = field(default_factory=list)
    started_through: Operation[Any, Any] | None = None
    on_error: OnError = "stall"
    # The deadlines whose waits grow from one arming to the next.
    backing_off: set[str] = field(default_factory=set)
    # The rest is for workflows: the types of the messages that they receive, their children's
    # classes by type, and the handlers of what parents, children and business keys send.
    is_workflow: bool = False
    receives: frozenset[str] = frozenset()
    children: dict[str, Any] = field(default_factory=dict)
    internal: dict[str, Handler] = field(default_factory=dict)
    # Reads what `run` has returned, which is stored and sent as {"value": ...}.
    result: Handler | None = None

    def handler_for(self, message_type: str) -> Handler | None:
        return self.handlers.get(message_type) or self.internal.get(message_type)

    def key_of(self, deadline: str) -> str | None:
        """The key of the step, wait or timer that an undeclared deadline belongs to."""
        if deadline in self.deadlines or not deadline.startswith(_KEYED_PREFIXES):
            return None
        return deadline.partition(".")[2]

    @property
    def durations(self) -> list[str]:
        """The names that the setting `deadlines` can use, apart from those with a key."""
        return [*self.deadlines, *([backoff.BACKOFF_MAX] if self.backing_off else [])]

    def wait_s(
        self, saga_id: str, deadline: str, times: float, overrides: Mapping[str, float]
    ) -> float | None:
        """How long an arming waits. For a deadline with a key, `times` is that in seconds."""

        def setting(name: str, default: D) -> float | D:
            return overrides.get(f"{self.type}.{name}", overrides.get(name, default))

        if self.key_of(deadline):
            # A wait of no time only looks in the inbox, and a pattern must not make it wait.
            names = (name for name in names_of_keyed(deadline) if times or not name.endswith("*"))
            return next((s for name in names if (s := setting(name, None)) is not None), times)
        declared = self.deadlines.get(deadline)
        after_s = setting(deadline, declared.after_s if declared else 0.0)
        if after_s is None:
            return None
        if deadline in self.backing_off:
            max_s = setting(backoff.BACKOFF_MAX, backoff.BACKOFF_MAX_S)
            return backoff.wait_s(after_s, times, max_s, saga_id)
        return times * after_s

    def add(self, handler: Handler) -> None:
        taken = self.handlers.setdefault(handler.message_type, handler)
        if taken != handler:
            raise DefinitionError(
                f"saga {self.type}: {taken.method} and {handler.method} "
                f"both handle {handler.message_type}"
            )

    def add_deadline(self, deadline: Deadline) -> None:
        if self.deadlines.setdefault(deadline.name, deadline) != deadline:
            raise DefinitionError(f"saga {self.type}: the deadline {deadline.name} is taken")

    def steps_under(self, version: int) -> dict[str, Step]:
        """The steps of a saga that was started under this version."""
        return next((self.plans[first] for first in reversed(self.plans) if first <= version), {})

    @property
    def starters(self) -> list[Handler]:
        return [handler for handler in self.handlers.values() if handler.starts]

    @property
    def domain_events(self) -> list[Handler]:
        return [handler for handler in self.handlers.values() if issubclass(handler.model, Event)]

    def live_events(self, *, ordered: bool) -> list[str]:
        """The events that reach this saga type by the live path and not through its log."""
        return [
            handler.message_type
            for handler in self.domain_events
            if not (ordered and issubclass(handler.model, SourcedEvent))
        ]


@lru_cache(maxsize=1024)
def names_of_keyed(deadline: str) -> tuple[str, ...]:
    """Its names in the setting `deadlines`, the most exact first. A final `*` matches any rest."""
    kind, _, key = deadline.partition(".")
    keys = [key, *(f"{key[:length]}*" for length in range(len(key), 0, -1))]
    return (*(name for one in keys for name in (f"{kind}.{one}", one)), f"{kind}.*")


def declare(function: F, declaration: object, *, parameters: str) -> F:
    """Check that the engine can call the method, and attach the declaration to it."""
    name = function.__qualname__
    if is_async(function):
        raise DefinitionError(f"{name} is async; a saga's methods are synchronous and do no I/O")
    if not takes(function, len(parameters.split(","))):
        raise DefinitionError(f"{name} must take ({parameters})")
    function.__dict__.setdefault("declarations", []).append(declaration)
    return function


def declared(saga: type, kind: type[D]) -> Iterator[D]:
    """An overriding method keeps what it inherits, unless it has decorators of its own."""
    by_method: dict[str, list[object]] = {}
    for ancestor in reversed(saga.__mro__):
        for name, member in vars(ancestor).items():
            function = member.__func__ if isinstance(member, staticmethod) else member
            if inspect.isfunction(function) and "declarations" in function.__dict__:
                by_method[name] = function.__dict__["declarations"]
    return (item for items in by_method.values() for item in items if isinstance(item, kind))


def check_association(model: type[BaseModel], by: str | None, owner: str) -> None:
    if by is not None and by not in model.model_fields:
        hint = suggest(by, model.model_fields)
        raise DefinitionError(f"{owner}: {model.__name__} has no field {by!r}; {hint}")


def on(
    message: type[Message] | Reply[Any],
    *,
    by: str | None = None,
    starts: bool = False,
    repeats: bool = False,
    after_end: bool = False,
) -> Callable[[F], F]:
    """Handle a message, or a reply such as `CHARGE.succeeded`, with `(self, event, ctx)`.

    `by` names the field that holds the saga's id; without it the envelope's subject does.
    A message that `starts` the saga is handled once, unless it `repeats`. Once the saga has
    ended, a message is rejected unless its handler runs `after_end`.
    """
    is_reply = isinstance(message, Reply)
    if not (is_reply or (isinstance(message, type) and issubclass(message, Message))):
        raise DefinitionError(f"@on takes a Message class or an operation's reply, not {message!r}")
    model = message.model if isinstance(message, Reply) else message

    def decorate(method: F) -> F:
        check_association(model, by, method.__qualname__)
        handler = Handler(
            message.message_type, model, method.__name__, by, starts, repeats, after_end, is_reply
        )
        return declare(method, handler, parameters="self, event, ctx")

    return decorate


def deadline(name: str, *, after: str | timedelta | None) -> Callable[[F], F]:
    """Declare a deadline, and handle it with `(self, ctx)`. Settings can override `after`."""
    what = f"deadline {name}"
    after_s = None if after is None else parsed(what, parse_duration, after, DefinitionError)

    def decorate(method: F) -> F:
        declaration = Deadline(check_type(name), after_s, method.__name__)
        return declare(method, declaration, parameters="self, ctx")

    return decorate


def upgrade(
    *,
    from_version: int,
    message: type[Message] | Reply[Any] | None = None,
    result: bool = False,
    was: Any = None,
) -> Callable[[F], F]:
    """Under `@staticmethod`: turns the stored state of one version, a dict, into the next's.

    With `message`, a Message class or a reply such as `CHARGE.succeeded`, it turns that message's
    data instead. `was` is then the model that the message had in `from_version`.

    With `result=True`, it turns what a workflow's `run` returned, as JSON. `was` is then the type
    that `run` returned in `from_version`.
    """
    if result:
        if message is not None:
            raise DefinitionError("an @upgrade is of a `message` or of the `result`, not of both")
        return lambda function: declare(
            function, ResultUpgrade(from_version, function.__name__, was), parameters="result"
        )
    if message is None and was is None:
        return lambda function: declare(
            function, Upgrade(from_version, function.__name__), parameters="state"
        )
    kind = getattr(message, "message_type", None)
    if not (kind and isinstance(was, type) and issubclass(was, BaseModel)):
        raise DefinitionError(
            "the @upgrade of a message takes `message`, a Message class or an operation's reply, "
            "and `was`, the model that it had before"
        )

    def decorate(function: F) -> F:
        declaration = MessageUpgrade(from_version, function.__name__, kind, was, function)
        return declare(function, declaration, parameters="data")

    return decorate
