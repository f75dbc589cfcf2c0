"""The base class of every saga."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, ClassVar, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from ...shared.errors import DefinitionError, SagalabError, explain, parsed
from ...shared.values import check_name
from ...shared.wire.envelope import Envelope
from ...shared.wire.messages import Message, Operation
from .context import Command
from .definition import (
    Deadline,
    Definition,
    Handler,
    MessageUpgrade,
    OnError,
    ResultUpgrade,
    Upgrade,
    declared,
)
from .engine import Engine, HandlerEngine
from .fields import Fields
from .instance import Instance, Standing
from .message_shapes import shape_of
from .state import SagaState


class StateMismatch(SagalabError):
    """Stored sagas, or their messages, that this code cannot carry on."""


class Saga(BaseModel):
    """`class Reminder(Saga, type="reminder", version=1)`. Its fields are its state.

    A handler that raises stalls the whole type or, with `on_error="park"`, only its own saga.
    A class with no type is a base for others. A subclass inherits type, version and `on_error`.
    """

    # A field that the code has lost must be refused, not dropped without a word.
    model_config = ConfigDict(extra="forbid", defer_build=True)

    definition: ClassVar[Definition]
    # What its handlers may send; the lab models, faults and audits these.
    operations: ClassVar[Sequence[Operation[Any, Any]]] = ()
    # Where a service publishes the starting event: the operation whose result it is.
    started_through: ClassVar[Operation[Any, Any] | None] = None
    # The starting message, or several, for `explore` and `drill`, if its defaults are not enough.
    example: ClassVar[BaseModel | Sequence[BaseModel] | None] = None
    # Likewise for its other messages, which `explore` lets arrive at any moment.
    example_events: ClassVar[Sequence[Message]] = ()
    # Kept on the class, so that a base with no type, and thus no definition, can pass it on.
    _on_error: ClassVar[OnError] = "stall"

    def __init_subclass__(
        cls,
        *,
        type: str | None = None,
        version: int | None = None,
        on_error: OnError | None = None,
        **options: Any,
    ) -> None:
        super().__init_subclass__(**options)

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        cls._on_error = options.get("on_error", cls._on_error)
        if cls._on_error not in get_args(OnError):
            raise DefinitionError(
                f'{cls.__name__}: on_error must be "stall" or "park", not {cls._on_error!r}'
            )
        parent: Definition | None = getattr(cls, "definition", None)
        name = options.get("type") or (parent and parent.type)
        if not name:
            return
        version = options.get("version", parent.version if parent else 1)
        parsed(f"type of {cls.__name__}", check_name, name, DefinitionError)
        if not isinstance(version, int) or version < 1:
            raise DefinitionError(f"saga {name}: version must be a whole number from 1")
        cls.definition = Definition(
            name,
            version,
            operations=list(cls.operations),
            started_through=cls.started_through,
            on_error=cls._on_error,
        )
        cls._define(cls.definition)
        cls._attach_message_upgrades(cls.definition)
        cls._check(cls.definition)

    @classmethod
    def _define(cls, definition: Definition) -> None:
        for handler in declared(cls, Handler):
            definition.add(handler)
        definition.deadlines = {item.name: item for item in declared(cls, Deadline)}
        definition.upgrades = {item.from_version: item for item in declared(cls, Upgrade)}

    @classmethod
    def _attach_message_upgrades(cls, definition: Definition) -> None:
        for item in sorted(declared(cls, MessageUpgrade), key=lambda item: item.from_version):
            kind = item.message_type
            if (handler := definition.handlers.get(kind)) is None:
                raise DefinitionError(
                    f"saga {definition.type}: {item.method} upgrades {kind}, which has no handler"
                )
            upgrades = (*handler.upgrades, replace(item, function=getattr(cls, item.method)))
            definition.handlers[kind] = replace(handler, upgrades=upgrades)

    @classmethod
    def _check(cls, definition: Definition) -> None:
        mistakes = [
            f"{name!r} is both a deadline and a message"
            for name in definition.deadlines.keys() & definition.handlers.keys()
        ]
        mistakes += [
            f"an upgrade from version {old} needs a version above it, not {definition.version}"
            for old in definition.upgrades
            if old >= definition.version
        ]
        for handler in filter(None, [*definition.handlers.values(), definition.result]):
            mistakes += _mistakes_in_upgrades(handler, definition.version)
        if not definition.result and any(declared(cls, ResultUpgrade)):
            mistakes.append("only a workflow has a result to upgrade")
        through = definition.started_through
        if through and through.succeeded.model not in [h.model for h in definition.starters]:
            mistakes.append(f"the `result` of {through.name} must be the event that starts it")
        if not definition.starters:
            mistakes.append("nothing starts it; give a handler `starts=True`")
        if cls.create.__qualname__ == "Saga.create":
            mistakes += [
                f"field {name!r} needs a default, or the class its own `create`"
                for name, field in cls.model_fields.items()
                if field.is_required()
            ]
        if mistakes:
            raise DefinitionError(f"saga {definition.type}: {'; '.join(mistakes)}")

    @classmethod
    def create(cls, event: Any) -> Self:
        """The state that the starting handler gets."""
        return cls()

    def standing(self) -> Standing:
        """Override it to tell operators more than "open"."""
        return Standing(status="open")

    @classmethod
    def _engine(cls, fields: Fields, state: SagaState, plan_version: int) -> Engine:
        """What handles its records. Raises `StateMismatch` if this code cannot carry it on."""
        return HandlerEngine(fields, state)

    @classmethod
    def _class_for(cls, saga_id: str) -> type["Saga"]:
        """A workflow's log also has the sagas of its business keys."""
        return cls

    @classmethod
    def _earlier_parts_for(cls, message: Envelope) -> Iterable[str]:
        """The names of the parts of finished rounds that handling this message may look at."""
        return ()

    @classmethod
    def _stateless_replies(cls, message: Envelope, before: Instance | None) -> list[Command]:
        """What a saga with no state answers. If it is not pruned, an answer ends it unstarted."""
        return []

    @classmethod
    def restore(cls, saga_id: str, state: str, version: int) -> Self:
        """Stored fields as an object, through the declared upgrades."""
        definition = cls.definition
        if version > definition.version:
            raise StateMismatch(
                f"{_misfit(definition, saga_id, version)}: it was written by newer code"
            )
        try:
            return cls.model_validate_json(cls._upgraded_state(state, version))
        except ValidationError as error:
            raise cls._mismatch(saga_id, version, explain(error)) from None

    def _starting_message(self) -> BaseModel | None:
        """The message that started the saga, if its state keeps it."""
        return None

    @classmethod
    def _upgraded_state(cls, state: str, version: int) -> str:
        for old, step in sorted(cls.definition.upgrades.items()):
            if old >= version:
                state = json.dumps(getattr(cls, step.method)(json.loads(state)))
        return state

    @classmethod
    def _mismatch(cls, saga_id: str, version: int, problem: str) -> StateMismatch:
        return StateMismatch(
            f"{_misfit(cls.definition, saga_id, version)}: {problem}. Give the class a version "
            f"above {version} and an @upgrade(from_version={version})"
        )


def _misfit(definition: Definition, saga_id: str, version: int) -> str:
    return (
        f"{definition.type} {saga_id}, stored by version {version}, "
        f"does not fit version {definition.version}"
    )


def _mistakes_in_upgrades(handler: Handler, version: int) -> Iterator[str]:
    stages = [*((up.from_version, up.was) for up in handler.upgrades), (version, handler.model)]
    for (old, was), (new, model) in pairwise(stages):
        upgrade = f"the upgrade of {handler.message_type} from version {old}"
        if old >= version:
            yield f"{upgrade} needs a version above it, not {version}"
        elif old == new:
            yield f"{upgrade} is declared twice"
        elif shape_of(was) == shape_of(model):
            yield (
                f"{upgrade} would never run, because {was.__name__} and {model.__name__} have "
                "the same fields; give a field whose meaning has changed a new name"
            )
