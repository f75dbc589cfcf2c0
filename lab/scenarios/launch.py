"""Starts the lab that a `LabSpec` describes, and stops it again."""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import SecretStr

from ...coordinator import Client
from ...shared import SagalabError, Settings
from ...shared.faults.rules import Armed
from ...shared.host import this_host, wall_time
from ...shared.jetstream.broker import OUTAGE, Broker, patiently
from ...shared.jetstream.work_queue import QUEUE_CONSUMER
from ...shared.locks import file_lock
from ...shared.process import in_background
from ...shared.wire.subjects import Names
from ..directory import LabDirectory, Manifest, revealed
from ..faults.full_stream import restore_limit
from ..faults.link import Link
from ..faults.process_faults import ProcessFaults
from ..faults.proxy import detours, running_proxy
from ..faults.storage_faults import fillable
from ..processes import CHILD, SAGALAB
from ..processes.brokers import BrokerSet, url_of
from ..processes.cluster import wait_for_cluster
from ..processes.supervisor import Child, Supervisor
from ..reading.view import LabView
from ..status.status import holder_status, process_status
from ..traces.outage_export import exporting_outages
from .earlier_records import check_database, check_users_broker, postgres_stores
from .machine import Machine
from .spec import LabSpec

READY_S_MAX = 60.0


@dataclass(frozen=True)
class RunningLab:
    spec: LabSpec
    directory: LabDirectory
    settings: Settings
    supervisor: Supervisor
    client: Client
    view: LabView
    process_faults: ProcessFaults
    machine: Machine


@asynccontextmanager
async def launch(
    spec: LabSpec, directory: LabDirectory, machine: Machine | None = None
) -> AsyncIterator[RunningLab]:
    machine = machine or Machine()
    if spec.scenario.simulation:
        machine.tune(spec.scenario.simulation)
    async with AsyncExitStack() as stack:
        brokers, settings = None, spec.settings
        if directory.is_lab or settings.database_url:
            await asyncio.to_thread(check_database, spec, directory)
        if settings.nats_url:
            await check_users_broker(spec, directory)
        else:
            processes = spec.scenario.processes
            brokers = machine.brokers(
                processes.brokers, stack, sync_each_write=processes.sync_each_write
            )
            own = {"nats_url": url_of(brokers.ports), "nats_token": SecretStr(brokers.token)}
            is_chosen = "atomic_batches" in settings.model_fields_set
            is_batching = settings.atomic_batches if is_chosen else brokers.syncs_each_write
            settings = settings.model_copy(update={**own, "atomic_batches": is_batching})
        if (partitions := spec.scenario.processes.partitions) > 1:
            settings = settings.model_copy(
                update={"partitions": {"*": partitions} | settings.partitions}
            )
        path = directory.path.resolve()
        settings = settings.model_copy(update={"dir": path, "faults": path / directory.faults.name})

        is_restart = directory.is_lab
        manifest = _claim(stack, spec, directory, settings, brokers, machine)
        supervisor = await stack.enter_async_context(machine.supervising(directory))
        links: dict[str, Link] = {}
        if brokers:
            for name in brokers.names:
                await supervisor.start(Child(name, brokers.command(name, path), os.environ))
            await _unless_failed(supervisor, brokers.wait_listening(), "the broker")
            if len(brokers.names) > 1:
                forming = wait_for_cluster(brokers, supervisor, settings)
                await _unless_failed(supervisor, forming, "the cluster")
            if spec.persistent or any(rule.do == "partition" for rule in spec.rules):
                for name in (*spec.coordinators, *spec.participants):
                    links[name] = link = await machine.link(name, brokers.ports)
                    stack.callback(link.close)
        workers = children_of(spec, settings, links)
        stack.push_async_callback(lambda: supervisor.stop([c.name for c in workers if c.process]))
        for child in workers:
            await supervisor.start(child)
        client = await stack.enter_async_context(Client.connect(settings))
        for name in manifest.external:
            operations = spec.app.operations(spec.saga_types)
            await stack.enter_async_context(running_proxy(client.broker, name, operations))
        await _unless_failed(supervisor, wait_ready(spec, client.broker), "a process")
        supervisor.is_ready = True
        if brokers and is_restart:
            await _undo_fills(spec, client.broker)

        with directory.board().editing() as plan:
            for armed in plan.rules:
                armed.since = wall_time()
        if spec.persistent and settings.database_url:
            manifest.postgres_stores |= await asyncio.to_thread(postgres_stores, spec)
        directory.write_manifest(manifest.model_copy(update={"ready": True}))
        view = LabView(directory, settings, client, spec.saga_types, spec.participants)
        view.app = spec.app
        next_app = spec.scenario.next_app
        process_faults = ProcessFaults(supervisor, view, links, machine.struck, next_app)
        stack.enter_context(in_background(process_faults.run()))
        await stack.enter_async_context(exporting_outages(view))
        yield RunningLab(
            spec, directory, settings, supervisor, client, view, process_faults, machine
        )


def environment_for(settings: Settings) -> dict[str, str]:
    """Every setting as a variable, so that a child depends on no file and no inherited setting."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name.removeprefix("SAGALAB_").partition("__")[0].lower() not in Settings.model_fields
        or not name.startswith("SAGALAB_")
    }
    return inherited | {
        f"SAGALAB_{name.upper()}": value if isinstance(value, str) else json.dumps(value)
        for name, value in revealed(settings).items()
    }


async def _undo_fills(spec: LabSpec, broker: Broker) -> None:
    """Restore the limit of any stream that was left full when the lab last stopped."""
    for target in (*spec.saga_types, *spec.participants):
        channel = fillable(broker.names, target, spec.saga_types)
        await patiently(f"look at {channel.stream}", partial(restore_limit, broker, channel))


def _claim(
    stack: AsyncExitStack,
    spec: LabSpec,
    directory: LabDirectory,
    settings: Settings,
    brokers: BrokerSet | None,
    machine: Machine,
) -> Manifest:
    if not spec.persistent and directory.is_lab:
        raise SagalabError(f"{directory.path} holds a lab already; a run needs a fresh directory")
    try:
        directory.prepare()
        had = stack.enter_context(file_lock(directory.lock, patience_s=0.5))
    except OSError as error:
        raise SagalabError(f"cannot use {directory.path}: {error.strerror}") from None
    if not had:
        raise SagalabError(f"a lab is already up in {directory.path}; `sagalab down` stops it")
    earlier = directory.manifest()
    manifest = Manifest(
        standing=spec.persistent,
        pid=this_host().pid(),
        own_broker=bool(brokers),
        simulated=machine.is_simulated,
        syncs_each_write=brokers.syncs_each_write if brokers else None,
        sagas=spec.saga_types,
        participants=spec.participants,
        has_followers=spec.scenario.processes.has_followers,
        external=list(spec.scenario.processes.external),
        postgres_stores=earlier.postgres_stores if earlier else {},
    )
    directory.write_manifest(manifest)  # First, since it shows that the other files are a lab's.
    directory.write_settings(settings)
    for series in spec.series:
        last = series.first + series.start.count - 1
        directory.take_numbers(series.saga.definition.type, last, from_start=True)
    with directory.board().editing() as plan:
        numbered = enumerate(spec.rules, plan.numbers_used + 1)
        plan.rules = [Armed(number=number, rule=rule) for number, rule in numbered]
        plan.seed, plan.numbers_used = spec.scenario.seed, plan.numbers_used + len(plan.rules)
        plan.failing_disks, plan.failing_reads = [], []
        plan.detours = detours(Names(settings.namespace), manifest.external)
    return manifest


def children_of(spec: LabSpec, settings: Settings, links: dict[str, Link]) -> list[Child]:
    scenario, children = spec.scenario, []
    for name in (*spec.coordinators, *spec.participants):
        own: dict[str, Any] = {"node": name, "monitor_port": None}  # One port cannot serve all.
        if name in links:
            own["nats_url"] = links[name].url
        role, saga_types = name, []
        if name in spec.coordinators:
            role, saga_types = "coordinator", spec.saga_types
            if scenario.processes.stores == "separate":
                own["dir"] = settings.dir / name
        its = settings.model_copy(update=own)
        if external := scenario.processes.external.get(name):
            children.append(Child(name, external, environment_for(its), scenario.directory))
        else:
            command = [*SAGALAB, CHILD, role, *saga_types]
            children.append(Child(name, command, environment_for(its), None, its, role, saga_types))
    return children


async def _unless_failed(supervisor: Supervisor, waiting: Awaitable[None], what: str) -> None:
    task = asyncio.ensure_future(waiting)
    try:
        done, _ = await asyncio.wait(
            [task, supervisor.failed], timeout=READY_S_MAX, return_when=asyncio.FIRST_COMPLETED
        )
    finally:
        task.cancel()
    if not done:
        raise SagalabError(f"{what} was not ready within {READY_S_MAX:.0f} s; see `sagalab logs`")
    done.pop().result()


async def wait_ready(spec: LabSpec, broker: Broker) -> None:
    async def has_holder(saga_type: str) -> bool:
        status = await holder_status(broker, saga_type)
        everyone = len(status["nodes"]) >= len(spec.coordinators)
        return everyone and bool(status["driving"] or status["stall"])

    async def is_serving(name: str) -> bool:
        if name not in spec.scenario.processes.external:
            return bool(await process_status(broker, name))
        info = await broker.js.consumer_info(broker.names.commands(name).stream, QUEUE_CONSUMER)
        return bool(info.num_waiting)

    checks = [(has_holder, saga_type) for saga_type in spec.saga_types]
    for check, name in checks + [(is_serving, name) for name in spec.participants]:
        while True:
            with suppress(SagalabError, *OUTAGE):
                if await check(name):
                    break
            await asyncio.sleep(0.02)
