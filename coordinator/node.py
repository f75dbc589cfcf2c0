"""A coordinator process: its saga types, each with its own log, lease and store."""

import itertools
import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from functools import partial

from ..shared.errors import SagalabError, suggest
from ..shared.jetstream.broker import connect, patiently
from ..shared.locks import file_lock
from ..shared.process import open_process
from ..shared.settings import Settings
from .admin.endpoints import answer
from .cluster import streams
from .cluster.lease import Lease, LeaseRecord
from .cluster.peers import Peers, Presence
from .cluster.runner import Runner
from .core.definition import STEP_TIMEOUT_PREFIX, Definition, all_of_its_kind
from .core.saga import Saga
from .storage.store import SagaStore, naming_errors, open_store
from .storage.versions import check_against_holder, check_stored_states


async def run_coordinator(sagas: Sequence[type[Saga]], settings: Settings) -> None:
    """Serve these saga types, and the children of those that are workflows, until cancelled."""
    sagas = with_children(sagas)
    check_settings(sagas, settings)
    runners: dict[str, Runner] = {}
    async with AsyncExitStack() as stack:
        async with connect(settings):  # A wrong address must leave no directory behind.
            name = stack.enter_context(_node_name(settings))
        process = await stack.enter_async_context(open_process(settings, "coordinator", name))

        def presence() -> Presence:
            duties = {saga_type: runner.duty() for saga_type, runner in runners.items()}
            return Presence(node=name, host=socket.gethostname(), pid=os.getpid(), duties=duties)

        peers = Peers(process.broker, presence)
        for saga in sagas:
            store = await stack.enter_async_context(open_store(saga.definition, settings))
            set_up = partial(streams.set_up, process.broker, saga.definition)
            await patiently(f"set up the streams of {saga.definition.type}", set_up)
            lease = Lease(process.broker, saga.definition.type, name, store.id)
            record = await patiently(f"read the lease of {saga.definition.type}", lease.look)
            with naming_errors(store.path):
                _check_code(saga, store, record)
            runners[saga.definition.type] = Runner(process, saga, store, peers, answer)

        def holds(saga_type: str) -> bool:
            return runners[saga_type].duty().role == "holder"

        await process.run(
            peers.run(),
            *(runner.run() for runner in runners.values()),
            *(
                streams.stay_registered(process.broker, definition, partial(holds, definition.type))
                for definition in (saga.definition for saga in sagas)
            ),
        )


def _check_code(saga: type[Saga], store: SagaStore, lease: LeaseRecord) -> None:
    """Refuse code that cannot carry on the stored sagas. A takeover checks the store again."""
    if lease.store not in (None, store.id):
        check_against_holder(saga, lease.generation)
        if lease.generation.number > store.metadata.generation.number:
            return  # A snapshot is about to replace this store.
    check_stored_states(store.reader, saga)


def check_settings(sagas: Sequence[type[Saga]], settings: Settings) -> None:
    """A name that matches nothing is a typing mistake, and would silently change nothing."""
    types = [saga.definition.type for saga in sagas]
    if len(set(types)) < len(types):
        raise SagalabError(f"two sagas have the type {max(types, key=types.count)!r}")
    for setting, names in (("unordered", settings.unordered), ("park", settings.park)):
        for name in set(names) - set(types):
            raise SagalabError(f"{setting}: there is no saga type {name!r}; {suggest(name, types)}")
    if any(saga.definition.is_workflow for saga in sagas):
        return  # Any other name may be the key of a call, which only running the function shows.
    deadlines = deadline_names(sagas)
    for name in settings.deadlines.keys() - deadlines:
        raise SagalabError(f"no saga has a deadline {name!r}; {suggest(name, deadlines)}")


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
    return {*definition.deadlines, *(f"{STEP_TIMEOUT_PREFIX}{name}" for name in timed)}


def names_in_settings(definition: Definition, deadline: str) -> set[str]:
    """Each name under which the setting `deadlines` changes this deadline."""
    key = definition.key_of(deadline)
    names = {deadline, key, all_of_its_kind(deadline)} if key else {deadline}
    return names | {f"{definition.type}.{name}" for name in names}


def with_children(sagas: Sequence[type[Saga]]) -> list[type[Saga]]:
    """These sagas and every workflow that they can start, since a parent cannot end without it."""
    found = list(sagas)
    for parent in found:  # The list grows, which brings in the children's children.
        for saga_type, child in parent.definition.children.items():
            namesake = next((one for one in found if one.definition.type == saga_type), None)
            if namesake is None:
                found.append(child)
            elif not issubclass(namesake, child):
                raise SagalabError(
                    f"two sagas have the type {saga_type!r}: {namesake.__name__}, and "
                    f"{child.__name__}, which is a child of {parent.__name__}"
                )
    return found


@contextmanager
def _node_name(settings: Settings) -> Iterator[str]:
    """Locked while the node lives, so a namesake may take its leases without waiting."""
    numbered = (f"coordinator-{number}" for number in itertools.count(1))
    for name in [settings.node] if settings.node else numbered:
        with file_lock(settings.dir / f"{name}.lock") as had:
            if had:
                yield name
                return
    raise SagalabError(f"a coordinator named {settings.node} is already running in {settings.dir}")
