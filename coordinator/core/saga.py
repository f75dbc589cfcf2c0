"""The base class of every saga."""

import json
from collections.abc import Sequence
from typing import Any, ClassVar, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from ...shared.errors import DefinitionError, SagalabError, explain
from ...shared.values import check_name
from ...shared.wire.data import to_state
from ...shared.wire.messages import Message, Operation
from .context import Context
from .definition import Deadline, Definition, Handler, OnError, Upgrade, declared
from .instance import Standing, Verdict


class StateMismatch(SagalabError):
    """Stored state that this code cannot read."""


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
    # The starting message that `explore` and `drill` use, if its defaults are not enough.
    example: ClassVar[BaseModel | None] = None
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
        try:
            check_name(name)
        except ValueError as error:
            raise DefinitionError(f"type of {cls.__name__}: {error}") from None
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
        cls._check(cls.definition)

    @classmethod
    def _define(cls, definition: Definition) -> None:
        for handler in declared(cls, Handler):
            definition.add(handler)
        definition.deadlines = {item.name: item for item in declared(cls, Deadline)}
        definition.upgrades = {item.from_version: item for item in declared(cls, Upgrade)}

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

    def _on_fence_unsupported(self, ctx: Context) -> Verdict | None:
        """Sees each `operation.rejected` first. None leaves the message to the declared handler."""
        return None

    def stored(self) -> str:
        return to_state(self)

    @classmethod
    def restore(cls, saga_id: str, state: str, version: int) -> Self:
        """Stored state as an object, through the declared upgrades."""
        definition = cls.definition
        problem = "it was written by newer code"
        if version <= definition.version:
            for old in range(version, definition.version):
                if step := definition.upgrades.get(old):
                    state = json.dumps(getattr(cls, step.method)(json.loads(state)))
            try:
                return cls.model_validate_json(state)
            except ValidationError as error:
                problem = (
                    f"{explain(error)}. Give the class a version above {version} "
                    f"and an @upgrade(from_version={version})"
                )
        raise StateMismatch(
            f"{definition.type} {saga_id}, stored by version {version}, "
            f"does not fit version {definition.version}: {problem}"
        )
