"""A lab as the command line and the inspector see it: through its files, its broker, or both."""

import asyncio
import copy
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from ...coordinator import Client, Saga
from ...coordinator.workflows.results import read_result
from ...services.runtime import queries as participant_queries
from ...services.storage import has_store_here
from ...shared import SagalabError, Settings
from ...shared.errors import suggest
from ...shared.faults.board import Board, Firing
from ...shared.jetstream.broker import patiently
from ...shared.jetstream.registry import read_registry
from ...shared.jetstream.rpc import NoAnswer, ask
from ...shared.values import check_id
from ..app import App, load_app
from ..directory import LabDirectory
from .store_files import ask_store_files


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

    @property
    def is_connected(self) -> bool:
        return self._client is not None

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

    async def ask_saga(self, saga_type: str, query: str, /, **arguments: Any) -> Any:
        """Run one of the queries in `coordinator.storage.queries`, on all partitions or one."""
        stores = self.directory.stores(saga_type)
        if self._client and not (self.manifest and stores):
            try:
                subject = self._client.broker.names.ask_saga(saga_type)
                return await ask(self._client.broker, subject, query, **arguments)
            except NoAnswer as error:
                if "partition" in str(error):  # A node's own store of it may be far behind.
                    raise
                if not stores:
                    raise NoAnswer(f"no coordinator holds {saga_type}") from None
        return await ask_store_files(self.directory, saga_type, query, arguments)

    async def ask_participant(self, name: str, query: str, /, **arguments: Any) -> Any:
        """Run a query in `services.runtime.queries`.

        Raises `NoAnswer` if neither the participant nor its store can be reached.
        """
        is_external = self.manifest and name in self.manifest.external
        participant = None if is_external else self.app.participants.get(name)
        if participant and has_store_here(participant, self.settings):
            run = participant_queries.run
            return await asyncio.to_thread(run, participant, self.settings, query, arguments)
        if not self._client:
            if query == "books" and (kept := self.directory.saved_ledger(name)):
                return participant_queries.narrowed(kept, **arguments)
            raise NoAnswer(f"{self.directory.path} has no store of {name}")
        subject = self._client.broker.names.ask_participant(name)
        return await ask(self._client.broker, subject, query, **arguments)

    async def find(self, saga_id: str, saga_type: str | None = None) -> dict[str, Any]:
        """The `saga` query, with its `type`, from whichever saga type has this id."""
        try:
            check_id(saga_id.removeprefix("@"))  # That marks a record that is parked alone.
        except ValueError as error:
            raise SagalabError(str(error)) from None
        found = [
            {"type": name, **saga}
            for name in ([self.saga_type(saga_type)] if saga_type else self.saga_types)
            if (saga := await self.ask_saga(name, "saga", id=saga_id))
        ]
        if len(found) > 1:
            types = " and ".join(saga["type"] for saga in found)
            raise SagalabError(f"{types} each have a saga {saga_id}: choose with --type")
        if not found:
            raise NoSuchSaga(f"there is no saga {saga_id!r}; `sagalab list` shows them")
        self._upgrade_result(found[0])
        return found[0]

    def _upgrade_result(self, saga: dict[str, Any]) -> None:
        """Without code that can read a workflow's result, it is shown as it was stored."""
        workflow = saga.get("workflow")
        if workflow and workflow["has_returned"]:
            with suppress(SagalabError):
                definition = self.saga_class(saga["type"]).definition
                if definition.result:
                    returned = {"value": workflow["result"]}
                    workflow["result"] = read_result(definition, saga["id"], returned).data["value"]

    async def sagas(
        self, saga_type: str | None = None, *, limit: int = -1, offset: int = 0, **filters: Any
    ) -> dict[str, Any]:
        """The `sagas` query over one saga type or all, newest first."""
        types = [self.saga_type(saga_type)] if saga_type else self.saga_types
        skipped = offset if len(types) == 1 else 0
        wanted = limit + offset - skipped if limit >= 0 else -1
        pages = {
            name: await self.ask_saga(name, "sagas", limit=wanted, offset=skipped, **filters)
            for name in types
        }
        rows = [{"type": name, **row} for name, page in pages.items() for row in page["sagas"]]
        rows.sort(key=lambda row: -row["started"])
        return {
            "total": sum(page["total"] for page in pages.values()),
            "at_risk_cents": sum(page["at_risk_cents"] for page in pages.values()),
            "sagas": rows[offset - skipped :][: limit if limit >= 0 else None],
        }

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
    if "dir" in given.model_fields_set:
        directory = LabDirectory(given.dir)
    elif given.nats_url:
        # Files in the working directory do not belong to that deployment.
        directory = LabDirectory(Path(os.devnull))
    else:
        directory = LabDirectory.to_inspect()
    manifest = directory.manifest()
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
        if not types:
            where = f"namespace {settings.namespace}" if client else str(directory.path)
            raise SagalabError(f"there is no lab in {where}: try `sagalab up` or `sagalab demo`")
        yield LabView(directory, settings, client, types, participants)
