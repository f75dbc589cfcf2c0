"""The ways in which the search may leave states out, and which of them hold for a saga.

The argument that a reduction is sound stands beside its code. Each keeps every way to end, and
finds a violation whenever the full search does.
"""

import inspect
from collections.abc import Collection, Iterator
from enum import StrEnum
from types import CodeType, FunctionType

from ...coordinator import Resolve, Saga, Workflow
from ...coordinator.core.family import with_children
from ...coordinator.processing import offline
from ...coordinator.steps.protocol import StepProtocol
from ...shared.errors import SagalabError, suggest


class Reduction(StrEnum):
    # In network.py and search.py.
    IGNORED_REPLIES = "ignored-replies"
    ANSWERED_INQUIRIES = "answered-inquiries"
    # In saga_model.py.
    SPENT_MESSAGES = "spent-messages"
    # In partial_order.py.
    LATE_REACTIONS = "late-reactions"
    LATE_MESSAGES = "late-messages"
    PROMPT_NOTIFICATIONS = "prompt-notifications"
    # In identity.py.
    ANSWER_ORDER = "answer-order"
    COUNTERS = "counters"
    REMARKS = "remarks"
    FINISHED_FUNCTION = "finished-function"
    # In model.py and identity.py.
    FAILURE_DETAILS = "failure-details"
    # In child_contract.py and family.py.
    CHILD_CONTRACT = "child-contract"
    KEY_CONTRACT = "key-contract"
    # In rounds.py.
    FINISHED_ROUNDS = "finished-rounds"
    EQUAL_ROUNDS = "equal-rounds"


REDUCTIONS = tuple(reduction.value for reduction in Reduction)

# These keep counterexamples as short as they can be, so they are the default for every saga.
_BASIC = frozenset({Reduction.IGNORED_REPLIES, Reduction.ANSWERED_INQUIRIES})

# The attributes of a workflow's engine or its standing of which a reduction does not see every
# value. It cannot be used if the user's code reads one of them.
HIDDEN = {
    Reduction.LATE_MESSAGES: {"mailbox", "unread"},
    Reduction.PROMPT_NOTIFICATIONS: {"tries", "notifying"},
    Reduction.ANSWER_ORDER: {"turn", "ready"},
    Reduction.COUNTERS: {"tries"},
    Reduction.REMARKS: {"reason", "escalated"},
    Reduction.FINISHED_FUNCTION: {
        *("mailbox", "unread", "turn", "ready"),
        *("answer", "result", "told", "overdue"),
    },
    Reduction.FAILURE_DETAILS: {"answer"},
}


class NotReducible(Exception):
    """The search has met something that these reductions rule out. It starts again without them."""

    def __init__(self, reductions: Collection[Reduction]) -> None:
        self.reductions = frozenset(reductions)


def default_reductions(saga: type[Saga]) -> frozenset[Reduction]:
    return frozenset(Reduction) if saga.definition.is_workflow else _BASIC


def named(names: Collection[str]) -> frozenset[Reduction]:
    if isinstance(names, str):
        raise SagalabError(f"`reductions` must be a list of names, not {names!r}")
    for name in names:
        if name not in REDUCTIONS:
            raise SagalabError(f"there is no reduction {name!r}; {suggest(name, REDUCTIONS)}")
    return frozenset(map(Reduction, names))


def sound_for(saga: type[Saga], ignore: Collection[str]) -> frozenset[Reduction]:
    """The reductions whose arguments hold for this saga and its children."""
    if not issubclass(saga, Workflow):
        return _BASIC | {Reduction.LATE_REACTIONS}
    sound = set(Reduction)
    if "order-dependent" in ignore:
        sound.remove(Reduction.ANSWER_ORDER)
    for workflow in with_children([saga]):
        sound -= hiding(set(_names_in_own_protocol(workflow)))
        if changes_protocol(workflow):
            sound -= {Reduction.SPENT_MESSAGES, Reduction.FINISHED_ROUNDS}
        if any(isinstance(example, Resolve) for example in offline.declared_examples(workflow)):
            # A ruling can reverse an outcome, or bring a finished function back.
            sound -= {
                Reduction.FINISHED_FUNCTION,
                Reduction.FAILURE_DETAILS,
                Reduction.SPENT_MESSAGES,
                Reduction.FINISHED_ROUNDS,
            }
    return frozenset(sound)


def hiding(attributes: Collection[str]) -> set[Reduction]:
    return {reduction for reduction, hidden in HIDDEN.items() if not hidden.isdisjoint(attributes)}


def changes_protocol(workflow: type[Saga]) -> bool:
    """Whether it has a protocol or handlers of its own, or overrides a method other than `run`."""
    return getattr(workflow, "protocol", StepProtocol) is not StepProtocol or any(
        hasattr(method, "declarations") or (name != "run" and hasattr(Workflow, name))
        for name, method in _own_functions(workflow)
    )


def _names_in_own_protocol(workflow: type[Saga]) -> Iterator[str]:
    """`run` sees none of the state. A workflow that changes the protocol may read any of it."""
    if changes_protocol(workflow):
        for _, method in _own_functions(workflow):
            if not inspect.iscoroutinefunction(method):
                for code in with_nested(method.__code__):
                    yield from code.co_names


def _own_functions(workflow: type[Saga]) -> Iterator[tuple[str, FunctionType]]:
    for ancestor in (*workflow.__mro__, *getattr(workflow, "protocol", object).__mro__):
        if ancestor not in (*Workflow.__mro__, StepProtocol):
            for name, member in list(vars(ancestor).items()):
                function = member.fget if isinstance(member, property) else member
                function = getattr(function, "__func__", function)
                # pydantic adds the one kind, and since 3.14 Python adds the other.
                if inspect.isfunction(function) and not name.startswith(("model_", "__annotate")):
                    yield name, function


def with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_nested(constant)
