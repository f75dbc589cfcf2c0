"""Commands for a persistent lab, and for the processes of a deployment."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated

import typer
import uvloop
from pydantic import SecretStr

from ...shared import SagalabError, Settings
from ...shared.errors import parsed
from ...shared.partitions import PARTITIONS_MAX
from ...shared.privacy import open_private
from ...shared.values import check_name
from ..directory import LabDirectory
from ..processes import SAGALAB
from ..processes.brokers import will_sync
from ..processes.ports import reserved_port
from ..processes.supervisor import Child
from ..scenarios.launch import READY_S_MAX, RunningLab, environment_for, launch
from ..scenarios.play import place
from ..scenarios.scenario import Scenario, load_scenario
from ..scenarios.spec import LabSpec, build_spec
from ..serve import serving
from ..serve.several import serve_several
from ..terminal.output import Output, text
from ..web.token import address_with, token_for
from .command import command
from .run import SyncEachWrite

PANEL = "A persistent lab"
# Set for the process that `up --detach` leaves behind.
_DETACHED = "_SAGALAB_DETACHED"
_POLL_S = 0.05
_LOOPBACK = "127.0.0.1"


@command("up", PANEL, engine=True)
async def up(
    settings: Settings,
    out: Output,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Return once it is up.")] = False,
    scenario: Annotated[str | None, typer.Option(help="Its timing, faults and sagas.")] = None,
    inspector: Annotated[bool, typer.Option(help="Serve the web inspector on loopback.")] = True,
    inspector_port: Annotated[int, typer.Option(min=0, max=65535, help="0: a free one.")] = 0,
    sync_each_write: SyncEachWrite = None,
) -> None:
    """Start a lab that runs until `down` or Ctrl-C."""
    chosen = load_scenario(scenario) if scenario else Scenario()
    chosen.choose_syncing(sync_each_write)
    spec = build_spec(chosen, settings, persistent=True)
    for doubt in spec.option_doubts:
        out.say(doubt, style="yellow")
    directory = LabDirectory(settings.dir)
    if directory.is_up:
        raise SagalabError(f"a lab is already up in {directory.path}; `sagalab down` stops it")
    if inspector and inspector_port:
        from ..serve.listening import listen

        listen(_LOOPBACK, inspector_port).close()  # A taken port is refused before anything starts.
    is_detached = bool(os.environ.pop(_DETACHED, None))
    if detach and not is_detached:
        await _detach(directory, inspector)
        if not settings.nats_url:
            will_sync(chosen.processes.sync_each_write)  # The lab's own warning went to its log.
        where = f" --dir {directory.path}" if "dir" in settings.model_fields_set else ""
        _announce(out, directory, f"`sagalab down{where}` stops it")
    else:
        port = inspector_port if inspector else None
        await serving.until_signalled(_stand(spec, directory, port, None if is_detached else out))


async def _stand(
    spec: LabSpec, directory: LabDirectory, port: int | None, out: Output | None
) -> None:
    """A detached lab has no `out`, so that the inspector's token stays out of its log."""
    async with AsyncExitStack() as stack, launch(spec, directory) as lab:
        if port is not None:
            await _start_inspector(lab, port or stack.enter_context(reserved_port()))
        if out:
            _announce(out, directory, "Ctrl-C stops it")
        await place(lab)
        await asyncio.Event().wait()


async def _start_inspector(lab: RunningLab, port: int) -> None:
    """The inspector gets its own process, because this one relays the lab's messages."""
    ui = [*SAGALAB, "ui", "--no-open", "--host", _LOOPBACK, "--port", str(port)]
    token = token_for(lab.settings)
    settings = lab.settings.model_copy(update={"inspector_token": SecretStr(token)})
    child = Child("inspector", ui, environment_for(settings))
    await lab.supervisor.start(child)
    while True:
        try:
            _, writer = await asyncio.open_connection(_LOOPBACK, port)
        except OSError:
            if child.restarts:
                raise SagalabError("the inspector did not start; see `sagalab logs`") from None
            await asyncio.sleep(_POLL_S)
        else:
            writer.close()
            break
    manifest = lab.directory.manifest()
    assert manifest
    manifest.inspector = address_with(token, f"http://{_LOOPBACK}:{port}/")
    lab.directory.write_manifest(manifest)


async def _detach(directory: LabDirectory, with_inspector: bool) -> None:
    directory.prepare()
    log_path = directory.logs / "supervisor.log"
    with open_private(log_path) as log:
        child = subprocess.Popen(
            [*SAGALAB, *sys.argv[1:]],
            env={**os.environ, _DETACHED: "1"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        while not (
            (manifest := directory.manifest())
            and manifest.ready
            and manifest.pid == child.pid
            and (manifest.inspector or not with_inspector)
        ):
            if child.poll() is not None:
                said = log_path.read_text(errors="replace").strip().rpartition("\n")[2]
                raise SagalabError(said.removeprefix("error: ") or "the lab ended at once")
            await asyncio.sleep(_POLL_S)
    except asyncio.CancelledError:
        child.terminate()
        raise


def _announce(out: Output, directory: LabDirectory, how_to_stop: str) -> None:
    manifest = directory.manifest()
    assert manifest

    def draw() -> None:
        parts = ", ".join([*manifest.sagas, *manifest.participants])
        out.say(text("The lab is up", "green"), f" in {directory.path}: {parts}. {how_to_stop}.")
        if manifest.inspector:
            out.say(f"Inspector: {manifest.inspector}")

    out.report({"dir": str(directory.path), **manifest.model_dump()}, draw)
    sys.stdout.flush()


@command("down", PANEL)
def down(settings: Settings, out: Output) -> None:
    """Stop the lab that `up` started. Its files stay, and the next `up` resumes from them."""
    directory = LabDirectory(settings.dir)
    manifest, was_up = directory.manifest(), directory.is_up
    if was_up and manifest:  # The lock shows that the pid is still the supervisor's.
        os.kill(manifest.pid, signal.SIGTERM)
    give_up_at = time.monotonic() + READY_S_MAX
    while directory.is_up:
        if time.monotonic() > give_up_at:
            raise SagalabError(f"the lab in {directory.path} has not stopped; see `sagalab logs`")
        time.sleep(_POLL_S)
    said = "has stopped" if was_up else "was not up"
    out.report({"stopped": was_up}, lambda: out.say(f"The lab in {directory.path} {said}."))


@command("serve", "Deploy", engine=True, run_loop=uvloop.run)
async def serve(
    settings: Settings,
    names: Annotated[
        list[str] | None,
        typer.Argument(help="coordinator, or participants' names. Without any, all of the app's."),
    ] = None,
    saga: Annotated[list[str] | None, typer.Option(help="Only these saga types.")] = None,
    node: Annotated[str | None, typer.Option(help="This process's name in status.")] = None,
    faults: Annotated[Path | None, typer.Option(help="Obey the faults in this directory.")] = None,
    processes: Annotated[
        int, typer.Option(min=1, max=PARTITIONS_MAX, help="Coordinators to run, one for each core.")
    ] = 1,
) -> None:
    """Run processes against your broker. Of several, any that ends is started again."""
    own = {"node": node and parsed("--node", check_name, node), "faults": faults}
    settings = settings.model_copy(update={key: value for key, value in own.items() if value})
    if names and len(names) == processes == 1:
        return await serving.serve(names[0], settings, saga or ())
    await serving.until_signalled(serve_several(names or (), processes, settings, saga or ()))
