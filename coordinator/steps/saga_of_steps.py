"""What a `StepSaga` and a `Workflow` declare alike: a request, and the protocol's handlers."""

import json
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, ClassVar, Self

from pydantic import BaseModel

from ...shared.errors import DefinitionError
from ...shared.wire.messages import Message, Operation
from ..core import money
from ..core.context import Context
from ..core.definition import Deadline, Definition, Handler, check_association
from ..core.instance import Standing, Verdict
from ..core.operator_messages import OPERATOR_MESSAGES
from ..core.reading import read_message
from ..core.saga import Saga
from .calls import TIMEOUT, Progress
from .declarations import timeout_seconds
from .protocol import ESCALATE_AFTER, StepProtocol
from .resending import INQUIRE_AFTER, REMIND_AFTER
from .standing import at_risk_cents


class SagaOfSteps(Saga):
    """Its fields are only the user's. The engine keeps its own state apart from them."""

    # The engine, while it runs one of this object's methods.
    __slots__ = ("_protocol",)

    request: Any

    # The field of the request that holds the saga's id; without it the envelope's subject does.
    id_field: ClassVar[str | None] = None
    # The lab puts a protocol with a mistake here, to show what the audit and the explorer find.
    protocol: ClassVar[type[StepProtocol]] = StepProtocol
    # From the class keyword `timeout`, which a subclass inherits.
    _timeout_s: ClassVar[float | None] = None
    _has_own_standing: ClassVar[bool] = False

    def __init_subclass__(cls, *, timeout: str | timedelta | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if "timeout" in options:
            cls._timeout_s = timeout_seconds(options["timeout"], cls.__name__)
        cls._has_own_standing = any(
            getattr(cls, name) is not getattr(SagaOfSteps, name)
            for name in ("standing", "at_risk_cents")
        )
        super().__pydantic_init_subclass__(**options)

    @classmethod
    def _define(cls, definition: Definition) -> None:
        super()._define(definition)
        for name in filter(_is_the_protocols, dir(StepProtocol)):
            if hasattr(cls, name) and not hasattr(getattr(cls, name), "declarations"):
                raise DefinitionError(
                    f"saga {definition.type}: {name} would never be called, since the step "
                    "protocol handles that event itself"
                )
        own, definition.deadlines = definition.deadlines, {}
        durations_s = {TIMEOUT: cls._timeout_s, INQUIRE_AFTER: 1.0, REMIND_AFTER: 10.0}
        for name, after_s in (durations_s | {ESCALATE_AFTER: 30.0}).items():
            definition.add_deadline(Deadline(name, after_s, f"on_{name}", "protocol"))
        for deadline in own.values():
            definition.add_deadline(deadline)
        definition.backing_off = {INQUIRE_AFTER, REMIND_AFTER}
        for message in OPERATOR_MESSAGES:
            method = f"on_{message.__name__.lower()}"
            definition.add(
                Handler(message.message_type, message, method, after_end=True, part="protocol")
            )
        request = cls.model_fields["request"].annotation
        if not (isinstance(request, type) and issubclass(request, Message)):
            raise DefinitionError(
                f"saga {definition.type}: declare its starting Message as `request: TheMessage`"
            )
        check_association(request, cls.id_field, f"saga {definition.type}")
        definition.add(Handler(request.message_type, request, "on_start", cls.id_field, True))

    @staticmethod
    def _handle_replies(definition: Definition, operation: Operation[Any, Any], part: str) -> None:
        """Route the replies of an operation that steps may send to that part's `on_reply`."""
        if operation not in definition.operations:
            definition.operations.append(operation)
        for reply in operation.replies:
            kind = reply.message_type
            if kind in definition.handlers and definition.handlers[kind].model != reply.model:
                raise DefinitionError(
                    f"saga {definition.type}: {kind} has two meanings; "
                    f"give {operation.name} its own `outcomes` prefix"
                )
            definition.add(
                Handler(kind, reply.model, "on_reply", after_end=True, is_reply=True, part=part)
            )

    @classmethod
    def create(cls, event: Any) -> Self:
        return cls(request=event)

    def on_start(self, event: Message, ctx: Context) -> Verdict | None:
        return self._engine_in_use.on_start(event, ctx)

    @property
    def steps(self) -> Mapping[str, Progress]:
        """By name, the steps that have been sent."""
        return self._engine_in_use.calls.steps

    def standing(self) -> Standing:
        cents = money.bounded(self.at_risk_cents())
        return self._engine_in_use.standing().model_copy(update={"at_risk_cents": cents})

    def at_risk_cents(self) -> int:
        """Money that has or may have moved, and that no settlement accounts for."""
        return at_risk_cents(self._engine_in_use.course, self._engine_in_use.calls)

    @property
    def _engine_in_use(self) -> StepProtocol:
        protocol: StepProtocol = object.__getattribute__(self, "_protocol")
        return protocol

    def _starting_message(self) -> BaseModel | None:
        request: BaseModel = self.request
        return request

    @classmethod
    def _upgraded_state(cls, state: str, version: int) -> str:
        """The stored request goes through the same upgrades as a start that is still in the log."""
        state = super()._upgraded_state(state, version)
        if version == cls.definition.version:
            return state
        fields = json.loads(state)
        for handler in cls.definition.starters:
            if handler.upgrades and handler.model is cls.model_fields["request"].annotation:
                fields["request"] = read_message(handler, fields["request"]).data
        return json.dumps(fields)


def _is_the_protocols(name: str) -> bool:
    return name.startswith("on_") and not hasattr(SagaOfSteps, name)
