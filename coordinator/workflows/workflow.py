"""`Workflow`: a saga whose steps come from an `async def`. running.py explains how one runs."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, get_type_hints

from pydantic import BaseModel

from ...shared.callables import is_async, takes
from ...shared.errors import DefinitionError, describe
from ...shared.wire.envelope import Envelope
from ...shared.wire.messages import INQUIRE, Inquiry, Message, Nothing, Operation, Question
from ..core.context import Command
from ..core.definition import Deadline, Definition, Handler, Step, declared
from ..core.engine import Engine
from ..core.fields import Fields
from ..core.instance import Instance
from ..core.operator_messages import Retry, Terminate
from ..core.saga import Saga
from ..core.state import SagaState
from ..steps.saga_of_steps import SagaOfSteps
from .business_keys import CLAIM, FORWARD, KEY_PREFIX, SYNCED, BusinessKey, Received, Sync
from .children import ChildOperation, Ended, Release
from .flow import Flow
from .mailbox import Kept
from .parent import answer_parent
from .relatives import answer_child
from .results import result_handler, result_model
from .rounds import earlier_parts_for
from .running import RESEND_AFTER, RESUME_AFTER, RunningWorkflow

_DECLARATIONS = {
    "operations": "Operation",
    "receives": "Message class",
    "children": "Workflow class",
}


class Workflow(SagaOfSteps, on_error="park"):
    """`class Checkout(Workflow, type="checkout", version=1)`, with `async def run(self, flow)`.

    A subclass declares its starting message as `request: Type`, and lists the `operations` that
    it sends, the messages that it `receives` and the workflows that are its `children`.
    """

    receives: ClassVar[Sequence[type[Message]]] = ()
    children: ClassVar[Sequence[type["Workflow"]]] = ()

    # By name: the declared operations, and those that start the declared children.
    _operations: ClassVar[dict[str, Operation[Any, Any]]]
    # How a parent starts this workflow.
    _as_child: ClassVar[ChildOperation]
    _keys: ClassVar[type[BusinessKey]]

    async def run(self, flow: Flow) -> Any:
        """The workflow. It may read `self.request` and what `flow` returns, and nothing else."""
        raise NotImplementedError

    @property
    def inbox(self) -> list[Kept]:
        """For tests and invariants: the messages that no `receive` has taken, oldest first."""
        return list(running(self._engine_in_use).inbox.mailbox.waiting.values())

    @classmethod
    def _engine(cls, fields: Fields, state: SagaState, plan_version: int) -> Engine:
        return RunningWorkflow(cls, fields, state, plan_version).protocol

    @classmethod
    def _class_for(cls, saga_id: str) -> type[Saga]:
        return cls._keys if saga_id.startswith(KEY_PREFIX) else cls

    @classmethod
    def _earlier_parts_for(cls, message: Envelope) -> Iterable[str]:
        return earlier_parts_for(message)

    @classmethod
    def _stateless_replies(cls, message: Envelope, before: Instance | None) -> list[Command]:
        children = (child._as_child for child in cls.children)
        to_parent = answer_parent(cls._as_child, message, before)
        return to_parent or answer_child(children, message, before)

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        for name, kind in _DECLARATIONS.items():
            if not isinstance(listed := getattr(cls, name), tuple | list):
                raise DefinitionError(f"{cls.__name__}: `{name}` must be a tuple, as in (A,)")
            for item in (item for item in listed if not _is_declarable(name, item)):
                raise DefinitionError(f"{cls.__name__}: `{name}` has {item!r}, which is no {kind}")
        super().__pydantic_init_subclass__(**options)

    @classmethod
    def _define(cls, definition: Definition) -> None:
        super()._define(definition)
        cls._check_declarations(definition)
        definition.result = result_handler(cls, _result_model_of(cls, definition))
        request = definition.starters[0].model
        cls._as_child = ChildOperation(definition.type, request, definition.result.model)
        definition.children = {child.definition.type: child for child in cls.children}
        definition.receives = frozenset(message.message_type for message in cls.receives)
        definition.is_workflow = True
        for name, after_s in {RESUME_AFTER: 1.0, RESEND_AFTER: 2.0}.items():
            definition.add_deadline(Deadline(name, after_s, f"on_{name}", "workflow"))
            definition.backing_off.add(name)
        retry = definition.handlers[Retry.message_type]
        definition.handlers[Retry.message_type] = replace(retry, part="workflow")
        as_parent = [child._as_child for child in cls.children]
        cls._operations = {op.name: op for op in (*cls.operations, *as_parent)}
        if len(cls._operations) < len({*cls.operations, *as_parent}):
            raise DefinitionError(f"saga {definition.type}: two of its operations have one name")
        for operation in cls.operations:
            cls._handle_replies(definition, operation, "relatives")
        for message in cls.receives:
            if issubclass(message, Question):
                message.answer_model()  # One that does not say what answers it is refused here.
            kind = message.message_type
            definition.add(Handler(kind, message, "on_message", after_end=True, part="inbox"))
        for handler in _internal_handlers(cls._as_child, as_parent):
            if handler.message_type in definition.handlers:
                raise DefinitionError(
                    f"saga {definition.type}: the message type {handler.message_type} is reserved"
                )
            definition.internal[handler.message_type] = replace(
                handler, after_end=True, is_reply=True
            )

    @classmethod
    def _attach_message_upgrades(cls, definition: Definition) -> None:
        super()._attach_message_upgrades(definition)
        name, upgrades = cls._as_child.name, definition.starters[0].upgrades
        definition.internal[name] = replace(definition.internal[name], upgrades=upgrades)
        for child in cls.children:
            assert child.definition.result
            name = child._as_child.succeeded.message_type
            upgrades = child.definition.result.upgrades
            definition.internal[name] = replace(definition.internal[name], upgrades=upgrades)
        cls._keys = BusinessKey.for_workflow(definition)

    @classmethod
    def _check_declarations(cls, definition: Definition) -> None:
        def check(is_met: object, mistake: str) -> None:
            if not is_met:
                raise DefinitionError(f"saga {definition.type}: {mistake}")

        is_own = cls.run is not Workflow.run and is_async(cls.run)
        check(is_own, "a workflow needs `async def run(self, flow)`")
        check(takes(cls.run, 2), "run must take (self, flow)")
        for name in cls.model_fields.keys() - Workflow.model_fields.keys():
            check(False, f"a workflow has no field like {name!r}; use a variable in `run`")
        check(not any(declared(cls, Step)), "a workflow has no @step; use flow.step in `run`")


def running(engine: Engine) -> RunningWorkflow:
    """The workflow whose engine this is."""
    source = getattr(engine, "source", None)
    assert isinstance(source, RunningWorkflow), "it is another kind of saga"
    return source


def _internal_handlers(own: ChildOperation, children: Sequence[ChildOperation]) -> list[Handler]:
    """Of what parents, children and business keys send."""
    assert own.undo
    return [
        Handler(own.name, own.command, "on_start", starts=True, repeats=True, part="parent"),
        Handler(INQUIRE, Inquiry, "on_inquiry", part="parent"),
        Handler(own.undo, Nothing, "on_cancel", part="parent"),
        Handler(own.release, Release, "on_release", part="parent"),
        Handler(own.terminate, Terminate, "on_terminate", part="parent"),
        *(Handler(one.ended.message_type, Ended, "on_reply", part="relatives") for one in children),
        Handler(FORWARD, Received, "on_message", part="inbox"),
        Handler(SYNCED, Sync, "on_synced", part="inbox"),
        *(
            Handler(reply.message_type, reply.model, "on_reply", part="relatives")
            for operation in (CLAIM, *children)
            for reply in operation.replies
        ),
    ]


def _is_declarable(where: str, item: object) -> bool:
    if where == "operations":
        return isinstance(item, Operation)
    base = Message if where == "receives" else Workflow
    return (
        isinstance(item, type)
        and issubclass(item, base)
        and (base is Message or hasattr(item, "definition"))
    )


def _result_model_of(workflow: type[Workflow], definition: Definition) -> type[BaseModel]:
    try:
        returns = get_type_hints(workflow.run, include_extras=True)["return"]
        return result_model(workflow.__name__, returns)
    except KeyError:
        mistake = "annotate what `run` returns, as in `-> None`"
    except Exception as error:
        mistake = f"what `run` returns cannot be stored: {describe(error).splitlines()[0]}"
    raise DefinitionError(f"saga {definition.type}: {mistake}")
