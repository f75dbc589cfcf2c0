"""The names by which the setting `deadlines` can change a saga's deadlines."""

from collections.abc import Iterable, Sequence

from ...shared.errors import SagalabError, suggest
from .definition import STEP_TIMEOUT_PREFIX, Definition, names_of_keyed
from .saga import Saga


def check_deadline_names(sagas: Sequence[type[Saga]], names: Iterable[str]) -> None:
    if any(saga.definition.is_workflow for saga in sagas):
        return  # Any other name may be the key of a call, which only running the function shows.
    known = deadline_names(sagas)
    for name in set(names) - known:
        raise SagalabError(f"no saga has a deadline {name!r}; {suggest(name, known)}")


def deadline_names(sagas: Sequence[type[Saga]]) -> set[str]:
    """The names that the setting `deadlines` can use, apart from the keys of a workflow's calls."""
    return {
        name
        for definition in (saga.definition for saga in sagas)
        for deadline in declared_deadlines(definition)
        for name in names_in_settings(definition, deadline)
    }


def declared_deadlines(definition: Definition) -> set[str]:
    """The deadlines that the class shows: its own, and the timeouts of single steps."""
    timed = (name for plan in definition.plans.values() for name in plan if plan[name].timeout_s)
    return {*definition.durations, *(f"{STEP_TIMEOUT_PREFIX}{name}" for name in timed)}


def names_in_settings(definition: Definition, deadline: str) -> set[str]:
    """Each name under which the setting `deadlines` changes this deadline."""
    key = definition.key_of(deadline)
    names = set(names_of_keyed(deadline)) if key else {deadline}
    return names | {f"{definition.type}.{name}" for name in names}
