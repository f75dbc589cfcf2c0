"""What tests with a lab share."""

import asyncio
import inspect
import json
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from forked_command import run_forked
from nats.js.errors import APIError, NoStreamResponseError

from sagalab.lab.audit.rules import audit
from sagalab.lab.directory import LabDirectory
from sagalab.lab.faults import arming
from sagalab.lab.operating import actions
from sagalab.lab.scenarios.idle import wait_until_idle
from sagalab.lab.scenarios.launch import environment_for, launch
from sagalab.lab.scenarios.result import tally
from sagalab.lab.scenarios.scenario import Scenario
from sagalab.lab.scenarios.spec import build_spec
from sagalab.lab.status.status import saga_status
from sagalab.shared import SagalabError, Settings
from sagalab.shared.contracts.purchase import PurchaseRequested
from sagalab.shared.faults.rules import Rule
from sagalab.shared.host import monotonic

TESTS = Path(__file__).parent
REPOSITORY = TESTS.parent
SAGALAB = [sys.executable, "-P", "-m", "sagalab.lab"]
# Only a failing test waits this long.
PATIENCE_S = float(os.environ.get("TEST_PATIENCE_S", 90))


async def until(condition):
    """The first true result of a plain or async function. A `SagalabError` means not yet."""
    give_up_at, last = monotonic() + PATIENCE_S, None
    while monotonic() < give_up_at:
        try:
            last = condition()
            last = await last if inspect.isawaitable(last) else last
            if last:
                return last
        except SagalabError as error:
            last = error
        await asyncio.sleep(0.05)
    raise AssertionError(
        f"never came true: {inspect.getsource(condition).strip()} (last: {last!r})"
    )


async def until_stream_listens(broker, subject):
    """A cluster can confirm a new stream before each node knows where to send its messages."""

    async def is_refused_by_the_stream():
        try:
            # The stream refuses a message that expects another stream, so nothing is stored.
            await broker.js.publish(subject, stream="no-such-stream")
        except (NoStreamResponseError, TimeoutError):
            return False
        except APIError:
            return True
        raise AssertionError(f"the probe of {subject} was stored")

    await until(is_refused_by_the_stream)


async def shorten_duplicate_window(broker, stream):
    """Make a stream that is still unused forget each message's id after 0.1 s.

    Once a stream has ids, nats-server 2.15 sometimes sets its timer for forgetting by the old
    window, and then hides repeats for up to two minutes more.
    """
    info = await broker.js.stream_info(stream)
    assert info.state.last_seq == 0, f"{stream} has had messages"
    await broker.js.update_stream(info.config.evolve(duplicate_window=0.1))


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)

    @property
    def error(self):
        """The one line of a refusal."""
        assert (self.code, self.out, self.err.count("\n")) == (2, "", 1), self
        return self.err.strip().removeprefix("error: ")


async def sagalab(*arguments, cwd, env=None):
    """Run the command as a user would."""
    environment = {**os.environ, **(env or {})}
    # Python's own variables are read only when it starts.
    if all(environment[n] == os.environ.get(n) for n in environment if n.startswith("PYTHON")):
        code, out, err = await run_forked([*map(str, arguments)], cwd, environment)
        return Ran(code, out.decode(), err.decode())
    process = await asyncio.create_subprocess_exec(
        *SAGALAB,
        *map(str, arguments),
        cwd=cwd,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    try:
        out, err = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    return Ran(process.returncode, out.decode(), err.decode())


class Lab:
    """A running lab, from the `lab` fixture."""

    def __init__(self, running):
        self.running = running
        self.view = running.view
        self.client = running.client
        self.broker = running.client.broker
        self.dir = running.directory.path
        self.children = running.supervisor.children

    async def cli(self, *arguments):
        return await sagalab(*arguments, "--dir", self.dir, cwd=self.dir.parent)

    async def purchase(self, count=1, *, timeout_s=None, rate=None):
        """Place the next purchases, p-1 onwards, and return their receipts."""
        ids = (await actions.new_numbering(self.view, "purchase", count)).ids()
        starts = [(PurchaseRequested(), saga_id) for saga_id in ids]
        saga = self.view.app.sagas["purchase"]
        return await actions.start_sagas(self.view, saga, starts, timeout_s=timeout_s, rate=rate)

    async def fault(self, do, **keys):
        """`lasts` stands for the key `for`."""
        keys = {"for" if key == "lasts" else key: value for key, value in keys.items()}
        return await arming.add_fault(self.view, Rule.model_validate({"do": do, **keys}))

    async def heal(self, *numbers):
        """Clear these rules, or all."""
        await arming.release_faults(self.view, numbers, clear=True)

    async def saga(self, saga_id, **wanted):
        """The saga as `show` has it, once its keys have the wanted values."""

        async def matches():
            saga = await self.view.find(saga_id)
            return saga if all(saga.get(key) == value for key, value in wanted.items()) else None

        return await until(matches)

    async def status(self, saga_type="purchase", when=lambda status: True):
        """A saga type's status, once it has a holder and `when` holds."""

        async def matches():
            status = await saga_status(self.view, saga_type)
            return status if status["holder"] and when(status) else None

        return await until(matches)

    async def counts(self):
        return (await tally(self.view))["sagas"]

    async def settle(self):
        """Wait until every saga is settled and nothing is in flight, then audit."""
        await asyncio.wait_for(wait_until_idle(self.view), PATIENCE_S)
        return await audit(self.view)

    def kill(self, name):
        """kill -9. The supervisor starts it again."""
        self.children[name].signal(signal.SIGKILL)

    async def stop(self, name):
        await self.running.supervisor.stop([name])

    async def start(self, name, **settings):
        """Start a stopped process again, with any settings changed."""
        child = self.children[name]
        changed = environment_for(self.running.settings.model_copy(update=settings))
        names = [f"SAGALAB_{setting.upper()}" for setting in settings]
        child.environment = {**child.environment, **{name: changed[name] for name in names}}
        child.settings = child.settings and child.settings.model_copy(update=settings)
        await self.running.supervisor.start(child)

    def log(self, name):
        return (self.dir / "logs" / f"{name}.log").read_text()


class LabStarter:
    """What the `lab` fixture gives."""

    def __init__(self, root, stack, machine=None, kind=Lab):
        self.root, self._stack, self._machine, self._kind = root, stack, machine, kind
        self._started = 0

    async def __call__(self, settings=None, **tables):
        timing = {} if "app" in tables else {"timeout": "1m", "inquire_after": "200ms"}
        tables["timing"] = timing | tables.get("timing", {})
        if "start" not in tables:
            tables.setdefault("purchases", {"count": 0})
        given = Settings(**{"app_dir": TESTS / "apps", **(settings or {})})
        spec = build_spec(Scenario.parse(tables), given, simulated=bool(self._machine))
        self._started += 1
        assert self._started == 1 or not self._machine, "a simulated world has one broker"
        lab = launch(spec, LabDirectory(self.root / f"lab-{self._started}"), self._machine)
        return self._kind(await self._stack.enter_async_context(lab))
