"""Virtual time, simulated processes, their threads and their connections."""

import asyncio
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from sagalab.lab.simulation import threads
from sagalab.lab.simulation.errors import SimulationError
from sagalab.lab.simulation.world import World
from sagalab.shared.locks import file_lock

DAY_S = 86400


@pytest.fixture
def world():
    return World(1)


def now():
    return asyncio.get_running_loop().time()


async def for_ever():
    await asyncio.Event().wait()


async def polling():
    while True:
        await asyncio.sleep(1)


def serve_echo(world):
    async def echo(reader, writer):
        with suppress(OSError):
            while line := await reader.readline():
                writer.write(line)
        writer.close()

    async def main():
        await asyncio.start_server(echo, "127.0.0.1", port)
        await for_ever()

    port = world.network.reserve_port()
    return world.spawn("echo", main), lambda: asyncio.open_connection("127.0.0.1", port)


def test_sleeps_and_timeouts_take_their_virtual_time(world):
    async def story():
        began = now()
        await asyncio.sleep(200)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(for_ever(), 50)
        return now() - began

    assert world.run(story) == pytest.approx(250, abs=0.001)


def test_the_storys_error_is_raised(world):
    async def story():
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        world.run(story)


async def test_a_world_can_run_inside_a_real_loop(world):
    loop = asyncio.get_running_loop()
    assert world.run(lambda: asyncio.sleep(10, "done")) == "done"
    assert asyncio.get_running_loop() is loop


def test_the_seed_decides_who_goes_first():
    def order(seed):
        world, seen = World(seed), []
        _, connect = serve_echo(world)

        async def client(number):
            reader, writer = await connect()
            writer.write(b"hello\n")
            await reader.readline()
            await asyncio.to_thread(seen.append, number)
            try:
                await for_ever()
            finally:
                seen.append(number)

        async def story():
            with suppress(TimeoutError):
                async with asyncio.timeout(1), asyncio.TaskGroup() as tasks:
                    for number in range(20):
                        tasks.create_task(client(number))

        world.run(story)
        return seen

    assert order(1) == order(1) != order(2)


def test_a_killed_process_is_not_seen_to_unwind_and_loses_its_lock(world, tmp_path):
    seen = []

    async def victim():
        with file_lock(tmp_path / "lock"):
            asyncio.get_running_loop().call_later(2, seen.append, "timer")
            try:
                await for_ever()
            finally:
                seen.append("finally")

    async def story():
        process = world.spawn("victim", victim)
        await asyncio.sleep(1)
        with file_lock(tmp_path / "lock") as before:
            process.kill()
        await asyncio.sleep(5)
        with file_lock(tmp_path / "lock") as after:
            return before, after, await process.wait(), list(seen)

    assert world.run(story) == (False, True, -9, [])
    assert seen == ["finally"]  # What it had opened is closed when the world ends.


@pytest.mark.parametrize("in_thread", [False, True])
def test_a_process_that_dies_at_a_crash_point_sends_nothing_more(world, in_thread):
    received = []

    async def victim():
        _, writer = await asyncio.open_connection("127.0.0.1", 1)
        writer.write(b"before")
        try:
            await asyncio.to_thread(world.running.die) if in_thread else world.running.die()
        finally:
            writer.write(b"after")
            await asyncio.to_thread(received.append, "committed")

    async def take(reader, writer):
        received.append(await reader.read())

    async def story():
        await asyncio.start_server(take, "127.0.0.1", 1)
        process = world.spawn("victim", victim)
        await asyncio.sleep(1)
        return process.returncode

    assert world.run(story) == -9
    assert received == [b"before"]


def test_a_process_ends_by_itself_or_when_asked(world):
    async def tidy():
        try:
            await for_ever()
        finally:
            await asyncio.sleep(3)

    async def broken():
        raise ValueError("bug")

    async def exiting():
        sys.exit("gave up")

    async def story():
        processes = [world.spawn(main.__name__, main) for main in (tidy, broken, exiting)]
        processes[0].terminate()
        began = now()
        return [(await one.wait(), repr(one.error)) for one in processes], round(now() - began)

    ends = [(0, "None"), (1, "ValueError('bug')"), (1, "SystemExit('gave up')")]
    assert world.run(story) == (ends, 3)


def test_a_frozen_process_catches_up_when_it_thaws(world):
    async def story():
        echo, connect = serve_echo(world)
        reader, writer = await connect()
        echo.send_signal(signal.SIGSTOP)
        writer.write(b"hello\n")
        began = now()
        asyncio.get_running_loop().call_later(7, echo.send_signal, signal.SIGCONT)
        return await reader.readline(), round(now() - began)

    assert world.run(story) == (b"hello\n", 7)


def test_a_skewed_clock_is_one_processs_alone():
    world = World(1, begins=datetime(2031, 5, 1, tzinfo=UTC))

    async def story():
        other = world.spawn("other", for_ever)
        other.skew_s = -DAY_S
        times = (one.time_ns() / 1e9 for one in (world.running, other))
        return [f"{datetime.fromtimestamp(time, UTC):%F}" for time in times]

    assert world.run(story) == ["2031-05-01", "2031-04-30"]


def test_a_connection_keeps_its_order_and_ends_with_its_process(world):
    lines = [b"%d\n" % number for number in range(200)]

    async def story():
        echo, connect = serve_echo(world)
        reader, writer = await connect()
        for line in lines:
            writer.write(line)
            await asyncio.sleep(0.0001)
        assert [await reader.readline() for _ in lines] == lines
        echo.kill()
        assert await reader.read() == b""
        with pytest.raises(ConnectionRefusedError):
            await connect()

    world.run(story)


def test_a_cut_resets_connections_and_a_silence_holds_them_up(world):
    async def story():
        _, connect = serve_echo(world)
        reader, writer = await connect()
        world.network.silence("echo")
        writer.write(b"late\n")
        began = now()
        asyncio.get_running_loop().call_later(4, world.network.end_silence, "echo")
        assert (await reader.readline(), round(now() - began)) == (b"late\n", 4)
        world.network.cut("echo")
        with pytest.raises(ConnectionResetError):
            await reader.readline()
        with pytest.raises(ConnectionRefusedError):
            await connect()
        world.network.mend("echo")
        await connect()

    world.run(story)


def test_a_job_that_hangs_holds_up_only_its_own_executor(world):
    seen, before = [], threading.active_count()

    def job(name, seconds=0):
        world.running.sleep(seconds)
        seen.append((name, threading.get_ident()))

    async def story():
        run, executor = asyncio.get_running_loop().run_in_executor, ThreadPoolExecutor(1)
        run(None, job, "never", 10**6)
        jobs = [run(executor, job, "hung", 30), run(executor, job, "next"), run(None, job, "free")]
        run(executor, job, "cancelled").cancel()
        await asyncio.gather(*jobs, asyncio.sleep(60))
        with pytest.raises(ZeroDivisionError):
            await asyncio.to_thread(lambda: 1 / 0)

    world.run(story)
    assert [name for name, _ in seen] == ["free", "hung", "next"]
    assert seen[0][1] != seen[1][1] == seen[2][1]
    assert threading.active_count() <= before


async def connect_with_asyncio(port):
    await asyncio.open_connection("127.0.0.1", port)


async def connect_with_a_socket(port):
    with socket.socket() as real:
        await asyncio.to_thread(real.connect, ("127.0.0.1", port))


async def run_with_asyncio(port):
    await asyncio.create_subprocess_exec(sys.executable, "-V")


async def run_with_subprocess(port):
    subprocess.run([sys.executable, "-V"])


async def start_a_thread(port):
    threading.Thread(target=int).start()


async def spin(port):
    while True:
        await asyncio.sleep(0)


@pytest.mark.parametrize(
    ("deed", "said"),
    [
        (connect_with_asyncio, r"opens a real socket to 127.0.0.1:\d+, .*ASGITransport"),
        (connect_with_a_socket, "opens a real socket, .*ASGITransport"),
        (run_with_asyncio, "starts or signals another program"),
        (run_with_subprocess, "starts or signals another program"),
        (start_a_thread, "starts a thread, .*asyncio.to_thread"),
        (spin, "is busy without end"),
    ],
)
def test_what_cannot_be_simulated_ends_the_run_even_if_it_is_retried(world, deed, said):
    async def participant():
        while True:
            with suppress(Exception):
                await deed(provider.getsockname()[1])
            await asyncio.sleep(1)

    with socket.create_server(("127.0.0.1", 0)) as provider:
        world.spawn("payment", participant)
        with pytest.raises(SimulationError, match=f"^payment {said}"):
            world.run(for_ever)
        socket.create_connection(provider.getsockname()).close()  # Afterwards, all is allowed.


def test_a_job_that_really_blocks_ends_the_run(world, monkeypatch):
    monkeypatch.setattr(threads, "JOB_S_MAX", 0.05)
    released = threading.Event()
    with pytest.raises(SimulationError, match="has blocked a thread for"):
        world.run(lambda: asyncio.to_thread(released.wait))
    released.set()


@pytest.mark.parametrize("other", [for_ever, polling])
def test_a_hopeless_wait_is_reported_with_its_place(world, other):
    async def story():
        await for_ever()

    world.spawn("other", other)
    said = r"the story still waits in story \(test_world.py:\d+\) > for_ever .*, and nothing has"
    with pytest.raises(SimulationError, match=said):
        world.run(story)


def test_endless_work_ends_at_the_limit(world):
    async def story():
        while True:
            world.scheduler.note_progress()
            await asyncio.sleep(10)

    with pytest.raises(SimulationError, match="the limit of 1000 s of virtual time is reached"):
        world.run(story, limit_s=1000)


def test_a_frozen_process_hears_of_its_timers_and_of_a_stop_when_it_thaws(world):
    woke = []

    async def sleeper():
        await asyncio.sleep(1)
        woke.append(now())
        await for_ever()

    async def story():
        process, began = world.spawn("sleeper", sleeper), now()
        await asyncio.sleep(0.5)
        process.freeze()
        await asyncio.sleep(9.5)
        process.thaw()
        await asyncio.sleep(1)
        process.freeze()
        process.terminate()
        await asyncio.sleep(1)
        assert process.returncode is None
        process.thaw()
        return round(woke[0] - began), await process.wait()

    assert world.run(story) == (10, 0)


def test_a_kill_can_fall_before_a_job_or_between_it_and_its_result():
    def outcome(seed):
        world, seen = World(seed), []

        async def victim():
            await asyncio.to_thread(seen.append, "committed")
            seen.append("told")
            await for_ever()

        async def story():
            process = world.spawn("victim", victim)
            await asyncio.sleep(0.0008)
            process.kill()
            await asyncio.sleep(1)

        world.run(story)
        return tuple(seen)

    assert set(map(outcome, range(20))) == {(), ("committed",), ("committed", "told")}


def test_a_world_leaves_no_task_behind(world):
    async def generator():
        try:
            yield
        finally:
            await asyncio.sleep(1)

    async def stubborn():
        async for _ in generator():
            try:
                await for_ever()
            finally:
                await asyncio.to_thread(print, "never")

    async def story():
        world.spawn("stubborn", stubborn)
        await asyncio.sleep(1)
        world.spawn("never begun", for_ever).kill()

    world.run(story)
    assert not any(asyncio.all_tasks(process.loop) for process in world.processes)


def test_the_world_ends_although_a_frozen_process_had_blocking_work_to_begin(world, monkeypatch):
    monkeypatch.setattr(threads, "JOB_S_MAX", 1)
    done = []

    async def freezing():
        job = asyncio.get_running_loop().run_in_executor(None, done.append, "the work")
        world.running.freeze()
        await asyncio.shield(job)

    async def main():
        world.spawn("frozen", freezing)
        await asyncio.sleep(1)

    world.run(main)
    assert (done, world.scheduler.failure) == ([], None)
