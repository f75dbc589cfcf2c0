"""Checks what a workflow's class declares, and builds its saga type's definition from that."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, get_type_hints

from pydantic import BaseModel

from ...shared.callables import is_async, takes
from ...shared.errors import DefinitionError, describe
from ...shared.wire.messages import INQUIRE, Inquiry, Message, Nothing, Operation
from ..core.definition import Definition, Handler, Step, declared
from .as_child import WorkflowAsChild
from .business_keys import CLAIM, FORWARD, SYNCED, BusinessKey, Received, Sync
from .children import ChildOperation
from .function import RESEND_AFTER, RESUME_AFTER, WorkflowFunction
from .results import result_handler, result_model


class DeclaredWorkflow(WorkflowAsChild):
    receives: ClassVar[Sequence[type[Message]]] = ()
    children: ClassVar[Sequence[type["DeclaredWorkflow"]]] = ()

    _keys: ClassVar[type[BusinessKey]]

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        kinds = {
            "operations": "Operation",
            "receives": "Message class",
            "children": "Workflow class",
        }
        for name, kind in kinds.items():
            if not isinstance(listed := getattr(cls, name), tuple | list):
                raise DefinitionError(f"{cls.__name__}: `{name}` must be a tuple, as in (A,)")
            for item in (item for item in listed if not _is_declarable(name, item)):
                raise DefinitionError(f"{cls.__name__}: `{name}` has {item!r}, which is no {kind}")
        super().__pydantic_init_subclass__(**options)

    @classmethod
    def _define(cls, definition: Definition) -> None:
        super()._define(definition)
        cls._check_declarations(definition)
        cls._result_model = _result_model_of(cls, definition)
        definition.result = result_handler(cls, cls._result_model)
        request = definition.starters[0].model
        cls._as_child = own = ChildOperation(definition.type, request, cls._result_model)
        definition.children = {child.definition.type: child for child in cls.children}
        definition.receives = frozenset(message.message_type for message in cls.receives)
        definition.is_workflow = True
        definition.backing_off |= {RESEND_AFTER, RESUME_AFTER}
        as_parent = [child._as_child for child in cls.children]
        cls._operations = {op.name: op for op in (*cls.operations, *as_parent)}
        if len(cls._operations) < len({*cls.operations, *as_parent}):
            raise DefinitionError(f"saga {definition.type}: two of its operations have one name")
        for operation in cls.operations:
            cls._handle_replies(definition, operation)
        for message in cls.receives:
            definition.add(Handler(message.message_type, message, "_on_message", after_end=True))
        assert own.undo
        internal = [
            Handler(own.name, request, "_on_parents_start", starts=True, repeats=True),
            Handler(INQUIRE, Inquiry, "_on_parents_inquiry"),
            Handler(own.undo, Nothing, "_on_parents_cancel"),
            Handler(own.release, Nothing, "_on_parents_release"),
            Handler(FORWARD, Received, "_on_message"),
            Handler(SYNCED, Sync, "_on_synced"),
            *(
                Handler(reply.message_type, reply.model, "on_reply")
                for operation in (CLAIM, *as_parent)
                for reply in operation.replies
            ),
        ]
        for handler in internal:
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

        is_own = cls.run is not WorkflowFunction.run and is_async(cls.run)
        check(is_own, "a workflow needs `async def run(self, flow)`")
        check(takes(cls.run, 2), "run must take (self, flow)")
        for name in cls.model_fields.keys() - WorkflowFunction.model_fields.keys():
            check(False, f"a workflow has no field like {name!r}; use a variable in `run`")
        check(not any(declared(cls, Step)), "a workflow has no @step; use flow.step in `run`")


def _is_declarable(where: str, item: object) -> bool:
    if where == "operations":
        return isinstance(item, Operation)
    base = Message if where == "receives" else DeclaredWorkflow
    return (
        isinstance(item, type)
        and issubclass(item, base)
        and (base is Message or hasattr(item, "definition"))
    )


def _result_model_of(workflow: type[DeclaredWorkflow], definition: Definition) -> type[BaseModel]:
    try:
        returns = get_type_hints(workflow.run, include_extras=True)["return"]
        return result_model(workflow.__name__, returns)
    except KeyError:
        mistake = "annotate what `run` returns, as in `-> None`"
    except Exception as error:
        mistake = f"what `run` returns cannot be stored: {describe(error).splitlines()[0]}"
    raise DefinitionError(f"saga {definition.type}: {mistake}")
