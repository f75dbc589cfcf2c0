"""A lab as the command line and the inspector see it: through its files, its broker, or both."""

import asyncio
import copy
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from typing_extensions import TypedDict

from ...coordinator import Client, Saga
from ...coordinator.storage import queries
from ...coordinator.storage.queries.answers import SagaPage, SagaRow, StoredSaga
from ...coordinator.storage.queries.merging import from_the_top
from ...coordinator.workflows.results import read_result
from ...services.api.participant import Participant
from ...services.runtime import queries as participant_queries
from ...services.storage import has_store_here
from ...shared import SagalabError, Settings
from ...shared.errors import parsed, suggest
from ...shared.faults.board import Board, Firing
from ...shared.jetstream.broker import patiently
from ...shared.jetstream.registry import read_registry
from ...shared.jetstream.rpc import NoAnswer, PartitionOutOfReach, Repartitioning, ask
from ...shared.questions import Question
from ...shared.values import check_id
from ..app import App, load_app
from ..directory import LabDirectory
from .clock import keep_time_of
from .saved_answers import saved_answer
from .store_files import ask_store_files

A = TypeVar("A")

_BRIEF_S = 1.0


class SagaDetails(StoredSaga):
    type: str


class ListedSaga(SagaRow):
    type: str


class Listing(TypedDict):
    total: int
    at_risk_cents: int
    sagas: list[ListedSaga]


@dataclass
class Unready:
    """The saga types and participants that would keep a question waiting."""

    silent_types: set[str] = field(default_factory=set)
    repartitioning: set[str] = field(default_factory=set)
    silent_participants: set[str] = field(default_factory=set)


class LabView:
    """A lab's own stores are read from disk, which works while its processes are down.

    Other stores are queried through the broker.
    """

    def __init__(
        self,
        directory: LabDirectory,
        settings: Settings,
        client: Client | None,
        saga_types: list[str],
        participants: list[str],
    ) -> None:
        self.directory = directory
        self.settings = settings
        self.saga_types = saga_types
        self.participants = participants
        self.manifest = directory.manifest()
        self._client = client
        self._record = Board(settings.faults) if settings.faults else None
        self._firings: list[Firing] = []
        self._is_patient = True
        self._unready = Unready()

    @property
    def is_connected(self) -> bool:
        return self._client is not None

    @property
    def is_up(self) -> bool:
        return self.directory.is_up if self.manifest else self.is_connected

    @property
    def client(self) -> Client:
        if self._client is None:
            if self.directory.is_up:
                raise SagalabError("the lab's broker does not answer; see `sagalab status`")
            raise SagalabError("no lab is up: start one with `sagalab up`, or give --nats-url")
        return self._client

    def without_broker(self) -> "LabView":
        """The same lab through its files alone, so that nothing waits for a broker that is down."""
        view = copy.copy(self)
        view._client = None
        return view

    def impatient(self, unready: Unready | None = None) -> "LabView":
        """The same lab for a page, which would rather say what it lacks than wait for it."""
        view = copy.copy(self)
        view._is_patient, view._unready = False, unready or Unready()
        return view

    def has_files_of(self, saga_type: str) -> bool:
        """Whether that type is read from its stores, and not through the broker."""
        return not self._client or bool(self.manifest and self.directory.stores(saga_type))

    @cached_property
    def app(self) -> App:
        return load_app(self.settings)

    def saga_type(self, name: str) -> str:
        if name not in self.saga_types:
            raise SagalabError(f"there is no saga type {name!r}; {suggest(name, self.saga_types)}")
        return name

    def saga_class(self, name: str) -> type[Saga]:
        """The code of one of the lab's saga types, which is needed to check a message's data."""
        if self.saga_type(name) not in self.app.sagas:
            raise SagalabError(f"the data of {name} cannot be checked without its code: give --app")
        return self.app.sagas[name]

    async def ask_saga(self, saga_type: str, question: Question[A]) -> A:
        """Ask one of `coordinator.storage.queries`, of all partitions or of one."""
        if not self.has_files_of(saga_type):
            try:
                return await self._ask_holder(saga_type, question)
            except PartitionOutOfReach:
                raise  # A node's own store of that partition may be far behind.
            except NoAnswer:
                if not self.directory.stores(saga_type):
                    raise NoAnswer(f"no coordinator holds {saga_type}") from None
        return await ask_store_files(self.directory, saga_type, question, waits=self._is_patient)

    async def _ask_holder(self, saga_type: str, question: Question[A]) -> A:
        broker = self.client.broker
        subject = broker.names.ask_saga(saga_type)
        if saga_type in self._unready.silent_types:
            cause = f"no coordinator answers for {saga_type}"
        elif saga_type in self._unready.repartitioning and question.name != "progress":
            cause = f"{saga_type}: {Repartitioning()}"
        else:
            return await ask(broker, subject, question)
        if "id" in question.arguments:  # That saga's own partition may answer.
            with suppress(NoAnswer):
                return await ask(broker, subject, question, timeout_s=_BRIEF_S)
        raise PartitionOutOfReach(cause)

    def is_external(self, participant: str) -> bool:
        return bool(self.manifest and participant in self.manifest.external)

    def stored_here(self, name: str) -> Participant | None:
        """The participant's code, if its store can be read without its process."""
        participant = None if self.is_external(name) else self.app.participants.get(name)
        return participant if participant and has_store_here(participant, self.settings) else None

    async def ask_participant(self, name: str, question: Question[A]) -> A:
        """Ask one of `services.runtime.queries`.

        Raises `NoAnswer` if neither the participant nor its store can be reached.
        """
        if participant := self.stored_here(name):
            run = participant_queries.run
            return await asyncio.to_thread(run, participant, self.settings, question)
        if not self._client:
            return saved_answer(self.directory, name, question)
        if name in self._unready.silent_participants:
            raise NoAnswer(f"no process answers for {name}")
        subject = self._client.broker.names.ask_participant(name)
        return await ask(self._client.broker, subject, question)

    async def saga(
        self, saga_type: str, saga_id: str, round: int | None = None
    ) -> SagaDetails | None:
        found = await self.ask_saga(saga_type, queries.saga(id=saga_id, round=round))
        return {"type": saga_type, **found} if found else None

    async def find(
        self, saga_id: str, saga_type: str | None = None, round: int | None = None
    ) -> SagaDetails:
        """The saga with this id, of whichever type has it, by default in its current round."""
        parsed("", check_id, saga_id.removeprefix("@"))  # That marks a record that is parked alone.
        found = [
            saga
            for name in ([self.saga_type(saga_type)] if saga_type else self.saga_types)
            if (saga := await self.saga(name, saga_id, round))
        ]
        if len(found) > 1:
            types = " and ".join(saga["type"] for saga in found)
            raise SagalabError(f"{types} each have a saga {saga_id}: choose with --type")
        if not found:
            raise NoSuchSaga(f"there is no saga {saga_id!r}; `sagalab list` shows them")
        if round not in (None, found[0]["shown_round"]):
            first, last = found[0]["first_round"], found[0]["round"]
            stored = f"rounds {first:,} to {last:,}" if first < last else f"only round {last:,}"
            pruned = "; the earlier ones are pruned" if first > 1 else ""
            raise SagalabError(f"{saga_id} has {stored}, not {round:,}{pruned}")
        self._upgrade_result(found[0])
        return found[0]

    def _upgrade_result(self, saga: SagaDetails) -> None:
        """Without code that can read a workflow's result, it is shown as it was stored."""
        workflow = saga["workflow"]
        if workflow and workflow["has_returned"]:
            with suppress(SagalabError):
                definition = self.saga_class(saga["type"]).definition
                if definition.result:
                    returned = {"value": workflow["result"]}
                    workflow["result"] = read_result(definition, saga["id"], returned).data["value"]

    async def sagas(self, question: Question[SagaPage], saga_type: str | None = None) -> Listing:
        """Ask `queries.sagas` of one saga type or of all. The newest come first."""
        types = [self.saga_type(saga_type)] if saga_type else self.saga_types
        question, wanted = from_the_top(question) if types[1:] else (question, slice(None))
        pages = {name: await self.ask_saga(name, question) for name in types}
        rows: list[ListedSaga] = [
            {"type": name, **row} for name, page in pages.items() for row in page["sagas"]
        ]
        rows.sort(key=lambda row: -row["started"])
        return {
            "total": sum(page["total"] for page in pages.values()),
            "at_risk_cents": sum(page["at_risk_cents"] for page in pages.values()),
            "sagas": rows[wanted],
        }

    async def filter_values(self) -> dict[str, list[str]]:
        """By filter of `queries.sagas`: the values that it can meet in any saga type."""
        known = await asyncio.gather(*(self.ask_saga(t, queries.names()) for t in self.saga_types))
        return {key: sorted({name for its in known for name in its[key]}) for key in known[0]}

    def board(self) -> Board:
        if not self.settings.faults:
            raise SagalabError(
                "these processes obey no faults; `serve` needs --faults DIR for that"
            )
        return Board(self.settings.faults)

    def firings(self) -> list[Firing]:
        """Every fault that has fired. One that lasted has a second entry, with `ended`."""
        self._firings += self._record.new_firings() if self._record else []
        return list(self._firings)


class NoSuchSaga(SagalabError):
    pass


@asynccontextmanager
async def open_view(given: Settings) -> AsyncIterator[LabView]:
    """The lab that `--dir` or `--nats-url` names; else the persistent lab, else the latest run."""
    directory = LabDirectory.to_inspect(given) or LabDirectory(Path(os.devnull))
    manifest = directory.manifest()
    keep_time_of(manifest)
    settings = (
        directory.settings() if manifest else given.model_copy(update={"dir": directory.path})
    )
    async with AsyncExitStack() as stack:
        client = None
        if directory.is_up if manifest else settings.nats_url:
            try:
                client = await stack.enter_async_context(Client.connect(settings))
            except SagalabError:
                if not manifest:  # A lab whose broker is down can still be read.
                    raise
        if manifest:
            types, participants = manifest.sagas, manifest.participants
        elif client:
            registry = await patiently("read the registry", lambda: read_registry(client.broker))
            types, participants = sorted(registry.sagas), sorted(registry.participants)
        else:
            types = sorted({s.name.partition(".")[0] for s in directory.stores()})
            participants = [
                name
                for name, p in load_app(settings).participants.items()
                if has_store_here(p, settings)
            ]
        if client and not types:
            raise SagalabError(
                f"no coordinator has run in namespace {settings.namespace} of this broker: "
                "start one with `sagalab serve`, or check --nats-url and --namespace"
            )
        if not types:
            raise SagalabError(
                f"there is no lab in {directory.path}: try `sagalab up` or `sagalab demo`"
            )
        yield LabView(directory, settings, client, types, participants)
