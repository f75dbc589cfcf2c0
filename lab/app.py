"""Finds sagas and participants: the shipped ones, and a user's by `module:attribute`."""

import importlib
import sys
import traceback
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeGuard

from ..coordinator import Saga, Schedule
from ..coordinator.core.family import with_children
from ..coordinator.core.schedule import with_scheduled
from ..coordinator.sagas import NaivePurchase, Purchase, Transfer, WorkflowPurchase
from ..services import Participant
from ..services.bank import bank
from ..services.payment import payment
from ..services.reservation import reservation
from ..shared import Operation, Settings
from ..shared.errors import SagalabError, describe, suggest

POLICIES: dict[str, type[Saga]] = {
    "careful": Purchase,
    "naive": NaivePurchase,
    "workflow": WorkflowPurchase,
}
SHIPPED_SAGAS: dict[str, type[Saga]] = {
    "purchase": Purchase,
    "naive-purchase": NaivePurchase,
    "workflow-purchase": WorkflowPurchase,
    "transfer": Transfer,
}


@dataclass(frozen=True)
class App:
    """The available sagas and participants.

    A user's own replaces a shipped one of the same name.
    """

    sagas: dict[str, type[Saga]]
    participants: dict[str, Participant]
    # What runs by default: the user's own, or everything shipped if there is no app.
    default_sagas: list[str]
    default_participants: list[str]
    schedules: list[Schedule] = field(default_factory=list)

    def saga(self, saga_type: str) -> type[Saga]:
        if saga_type not in self.sagas:
            raise SagalabError(
                f"there is no saga type {saga_type!r}; {suggest(saga_type, self.sagas)}"
            )
        return self.sagas[saga_type]

    def with_children(self, saga_types: Iterable[str]) -> list[str]:
        """These types, and those of the workflows that they can start."""
        found = list(dict.fromkeys(saga_types))
        for saga_type in found:  # The list grows, which brings in the children's children.
            found += [one for one in self.saga(saga_type).definition.children if one not in found]
        return found

    def operations(self, saga_types: Iterable[str]) -> list[Operation[Any, Any]]:
        definitions = [self.sagas[saga_type].definition for saga_type in saga_types]
        through = [d.started_through for d in definitions if d.started_through]
        return [*(operation for d in definitions for operation in d.operations), *through]


def load_app(settings: Settings, parts: object = None) -> App:
    """`parts` are the user's sagas and participants, where no setting names them."""
    purchase = load_saga(settings.policy, settings.app_dir, POLICIES)
    if purchase.definition.type != "purchase":
        raise SagalabError(f"a policy is a saga of type purchase, not {purchase.definition.type}")
    sagas = _by_type([purchase, Transfer])
    participants = {part.name: part for part in (reservation, payment, bank)}
    if not settings.app and parts is None:
        return App(sagas, participants, list(sagas), list(participants))

    found = import_attribute(settings.app, settings.app_dir) if settings.app else parts
    own_sagas: dict[str, type[Saga]] = {}
    own_participants: dict[str, Participant] = {}
    schedules: list[Schedule] = []
    for part in found if isinstance(found, list | tuple) else [found]:
        if _is_saga(part) and part.definition.type not in own_sagas:
            own_sagas[part.definition.type] = part
        elif isinstance(part, Participant) and part.name not in own_participants:
            part.check()
            own_participants[part.name] = part
        elif isinstance(part, Schedule):
            schedules.append(part)
        else:
            raise SagalabError(
                f"{settings.app or 'the app'} must be a list of saga classes, participants and "
                f"schedules, each with a name of its own; it holds {part!r}"
            )
    if settings.policy != "careful" and "purchase" in own_sagas:
        own_sagas["purchase"] = purchase
    own_sagas = _by_type(with_scheduled([*own_sagas.values()], schedules))
    return App(
        sagas | own_sagas,
        participants | own_participants,
        list(own_sagas),
        list(own_participants),
        schedules,
    )


def _by_type(sagas: Iterable[type[Saga]]) -> dict[str, type[Saga]]:
    return {saga.definition.type: saga for saga in with_children(list(sagas))}


def load_saga(
    name: str, directory: Path = Path(), shipped: dict[str, type[Saga]] = SHIPPED_SAGAS
) -> type[Saga]:
    """A shipped name, or `module:Class`."""
    if ":" not in name:
        if name.lower() not in shipped:
            raise SagalabError(
                f"{name!r} is not module:Class or a shipped saga; {suggest(name, shipped)}"
            )
        return shipped[name.lower()]
    if not _is_saga(found := import_attribute(name, directory)):
        raise SagalabError(f"{name} is not a saga class with a type")
    return found


def import_attribute(spec: str, directory: Path = Path()) -> object:
    """`package.module:name` or `path/to/file.py:name`, from `directory` or the current one."""
    module, _, attribute = spec.rpartition(":")
    if not module or not attribute:
        raise SagalabError(f"{spec!r} is not of the form module:attribute")
    roots = [directory, Path()]
    if module.endswith(".py"):
        roots, module = [(root / module).parent for root in roots], Path(module).stem
    sys.path[:0] = [str(r.resolve()) for r in roots if str(r.resolve()) not in sys.path]
    try:
        names = vars(importlib.import_module(module))
    except Exception as error:
        own = [
            frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"
        ]
        where = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
        raise SagalabError(f"cannot import {module}: {describe(error)}{where}") from None
    if attribute not in names:
        public = [name for name in names if not name.startswith("_")]
        raise SagalabError(f"{module} has no {attribute!r}; {suggest(attribute, public)}")
    return names[attribute]


def _is_saga(candidate: object) -> TypeGuard[type[Saga]]:
    is_class = isinstance(candidate, type) and issubclass(candidate, Saga)
    return is_class and hasattr(candidate, "definition")
