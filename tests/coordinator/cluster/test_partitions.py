"""A saga type over several partitions."""

import asyncio
import sqlite3
import subprocess
from collections import Counter
from contextlib import closing, suppress
from itertools import count

import psutil
import pytest
from harness import SAGALAB, TESTS, until
from library import Loan, LoanRequested
from poisoned_loans import Mended, Remark
from workflows import Act, Arrival, Festival, FestivalPlanned

from sagalab.coordinator import Key
from sagalab.coordinator.processing.parking import RETRY_S_MAX
from sagalab.coordinator.storage import queries
from sagalab.coordinator.storage.schema import store_path
from sagalab.lab.scenarios.launch import environment_for
from sagalab.lab.status.status import holder_status
from sagalab.shared import SagalabError
from sagalab.shared.partitions import partition_of
from sagalab.shared.wire.envelope import Envelope

QUICK = {"lease": "1500ms"}


def ids_in(partition, of, prefix="s"):
    return (saga for n in count(1) if partition_of(saga := f"{prefix}-{n}", of) == partition)


def stored_ids(directory, saga_type, partition):
    with closing(sqlite3.connect(store_path(directory, saga_type, partition))) as db:
        return {saga for (saga,) in db.execute("SELECT DISTINCT saga FROM history")}


def spread(status):
    active = status["partitions"][: status["counts"][-1]]
    return sorted(Counter(part["holder"] for part in active).values())


async def open_festivals(lab, numbers):
    """Each waits for its child, which waits for a message to its business key."""
    for n in numbers:
        plan = FestivalPlanned(performers=[f"singer{n}"], waits=True)
        assert (await lab.client.start(Festival, plan, id=f"f-{n}", timeout_s=None)).accepted


async def finish_festivals(lab, numbers):
    async def finish(n):
        key, arrival = Key(performer=f"singer{n}"), Arrival(gate=f"gate{n}")
        assert (await lab.client.send(Act, key, arrival, timeout_s=None)).accepted
        assert await lab.client.result(Festival, f"f-{n}") == [f"gate{n}"]

    await asyncio.gather(*map(finish, numbers))


@pytest.mark.broker
async def test_open_workflows_keep_their_children_and_keys_as_the_count_goes_up_and_down(lab):
    lab = await lab(app="workflows:app", processes={"coordinators": 2, "stores": "separate"})
    await open_festivals(lab, range(8))
    await finish_festivals(lab, range(2))
    before = await lab.saga("f-0", deadlines=[])  # Its notification has been answered too.

    for saga, partitions, opened in ((Festival, 4, 8), (Act, 3, 12), (Festival, 2, 16)):
        change = lab.client.checkpoints(saga).repartition(partitions, reason="growth")
        await asyncio.gather(change, open_festivals(lab, range(opened, opened + 4)))
    await lab.status("festival", lambda status: spread(status) == [1, 1])
    await finish_festivals(lab, range(2, 20))

    assert (await lab.settle())["verdict"] == "pass"
    after = await lab.saga("f-0")
    # Each store commits at its own time, and the answer to a repeat may have come since.
    was, now = ([row | {"committed": 0} for row in one["history"]] for one in (before, after))
    assert now[: len(was)] == was
    assert after["partition"] == partition_of("f-0", 2)
    listed = await lab.view.sagas(queries.sagas(limit=5, offset=1), "festival")
    assert (listed["total"], [s["id"] for s in listed["sagas"]][:2]) == (20, ["f-18", "f-17"])
    assert await lab.client.get(Festival, "f-99") is None
    config = lab.dir / "code.toml"
    config.write_text(f"app = 'workflows:app'\napp_dir = '{TESTS / 'apps'}'")
    replayed = await lab.cli("replay", "act", "--config", config, "--seeds", 1, "--json")
    assert (replayed.code, replayed.json["sagas"]) == (0, 20)


@pytest.mark.simulated
async def test_a_change_that_is_asked_for_again_before_its_answer_is_made_once(lab):
    """A client does that when the coordinator that passed its request on hands a lease over."""
    lab = await lab(processes={"partitions": 2})
    purchases = lab.client.checkpoints("purchase")
    answers = await asyncio.gather(*(purchases.repartition(3, reason="") for _ in range(3)))
    assert {"from": 2, "to": 3} in answers
    shown = await purchases.show()
    assert (shown["counts"], len(shown["actions"])) == ([2, 3], 1)


@pytest.mark.simulated
async def test_a_change_that_has_returned_does_not_stand_in_the_way_of_the_next_command(lab):
    lab = await lab(processes={"coordinators": 2, "stores": "separate", "partitions": 4})
    await lab.status("purchase", lambda status: spread(status) == [2, 2])
    purchases = lab.client.checkpoints("purchase")
    for partitions in (1, 4, 1, 4, 1):
        await purchases.repartition(partitions, reason="")
        assert (await purchases.unpark())["parked"] == {}
    assert (await purchases.show())["counts"] == [4, 1, 4, 1, 4, 1]


@pytest.mark.parametrize("stores", ["shared", "separate"])
@pytest.mark.usefixtures("unpatched_afterwards")
async def test_a_crash_at_any_step_of_a_change_loses_nothing(lab, stores):
    lab = await lab(
        app="dying_in_repartitioning:app",
        timing={"lease": "900ms", "timeout": "1m"},
        processes={"coordinators": 2, "stores": stores},
    )
    await open_festivals(lab, range(6))
    festivals = lab.client.checkpoints(Festival)

    async def has_changed(partitions):
        with suppress(TimeoutError):  # The coordinator that was asked has died.
            await asyncio.wait_for(festivals.repartition(partitions, reason="", wait=False), 1)
            status = await holder_status(lab.broker, "festival")
            return status["counts"][-1] == partitions and status["driving"]

    await until(lambda: has_changed(2))
    await until(lambda: has_changed(1))
    await finish_festivals(lab, range(6))

    assert len(list(lab.dir.glob("died *"))) >= 16
    assert (await lab.settle())["verdict"] == "pass"
    assert (await lab.view.ask_saga("festival", queries.summary()))["statuses"] == {"completed": 6}


@pytest.mark.simulated
async def test_a_stall_stops_one_partition_and_its_commands_name_it(lab):
    lab = await lab(app="poisoned_loans:stalling", processes={"partitions": 3})
    poisoned, behind = (next(ids_in(2, 3, prefix)) for prefix in ("poison", "behind"))
    await lab.client.start(
        Loan, LoanRequested(title="breaks the start"), id=poisoned, timeout_s=0.1
    )
    stall = (await lab.status("loan", lambda status: status["stall"]))["stall"]
    assert (stall["partition"], stall["saga"]) == (2, poisoned)

    for partition in (0, 1):
        assert (
            await lab.client.run(Loan, LoanRequested(), id=next(ids_in(partition, 3)))
            == "completed"
        )
    assert await lab.client.get(Loan, next(ids_in(1, 3, "none"))) is None
    queued = await lab.client.start(Loan, LoanRequested(), id=behind)
    assert (queued.verdict, "no such shelf" in queued.note) == ("queued", True)
    shown = await lab.cli("status", "--check")
    assert shown.code == 1
    assert "loan, partition 2 is STALLED" in shown.out
    assert "skip loan --partition 2 --at 1" in " ".join(shown.out.split())

    skip = ("checkpoint", "skip", "loan", "--at", 1, "--yes")
    assert "give --partition" in (await lab.cli(*skip)).error
    assert "no partition 3" in (await lab.cli(*skip, "--partition", 3)).error
    assert (await lab.cli(*skip, "--partition", 2)).code == 0
    await lab.saga(behind, status="completed")


@pytest.mark.simulated
async def test_a_parked_saga_moves_with_its_records_and_a_misdirected_message_counts_once(lab):
    lab = await lab(app="poisoned_loans:poisoned")
    parked, healthy = (next(ids_in(1, 2, prefix)) for prefix in ("parked", "healthy"))
    for saga in (parked, healthy):
        await lab.client.run(Mended, LoanRequested(), id=saga)
    for text in ("rude", "polite"):
        await lab.client.send(Mended, parked, Remark(text=text))
    done = await lab.cli("checkpoint", "repartition", "loan", "--count", 2, "--yes", "--json")
    assert done.json == {"from": 1, "to": 2}
    assert (stored_ids(lab.dir, "loan", 0), stored_ids(lab.dir, "loan", 1)) == (
        set(),
        {parked, healthy},
    )
    moved = (await lab.saga(parked))["parked"]
    assert moved["records"] == 2

    async def is_tried_again():
        return (await lab.saga(parked))["parked"]["attempts"] > moved["attempts"]

    await asyncio.wait_for(until(is_tried_again), RETRY_S_MAX / 2)

    # An older client sends it to the first log, and a newer one to the right log.
    remark = Envelope(id="m-1", source="old", type="remark", subject=healthy, data={"text": "once"})
    last = remark.model_copy(update={"id": "m-2", "data": {"text": "last"}})
    for partition, message in ((0, remark), (1, remark), (0, last)):
        await lab.broker.js.publish(
            lab.broker.names.log("loan", partition).subject, message.encode()
        )

    async def remarks(saga):
        return (await lab.saga(saga))["state"]["remarks"]

    async def has_last():
        return "last" in await remarks(healthy)

    await until(has_last)
    first, floor = (
        lab.client.checkpoints(Mended, 0),
        (await lab.status("loan"))["partitions"][0]["floor"],
    )
    with pytest.raises(SagalabError, match="number of partitions was changed"):
        await first.reset(floor - 1, reason="too far")
    assert (await first.reset(floor + 1, reason="again"))["records"] == 1
    await lab.stop("coordinator-1")
    await lab.start("coordinator-1", app="poisoned_loans:mended")
    await lab.saga(parked, parked=None)
    await lab.settle()
    assert (await remarks(parked), await remarks(healthy)) == (["rude", "polite"], ["once", "last"])


@pytest.mark.simulated
async def test_domain_events_go_straight_to_their_partition_and_pass_the_audit(lab):
    start = [{"type": "transfer", "count": 0}]
    lab = await lab(start=start, processes={"partitions": 3})
    await until(lambda: lab.broker.js.stream_info(lab.broker.names.log("transfer", 2).stream))
    assert (await lab.cli("start", "transfer", "--count", 9)).code == 0
    findings = await lab.settle()
    assert (findings["verdict"], findings["domain_events"]["lost"]) == ("pass", 0)
    assert all(stored_ids(lab.dir, "transfer", partition) for partition in range(3))


async def test_several_processes_of_one_command_share_the_partitions_and_are_restarted(lab):
    lab = await lab(timing=QUICK, processes={"partitions": 4})
    await lab.stop("coordinator-1")
    command = [*SAGALAB, "serve", "coordinator", "--saga", "purchase", "--processes", "2"]
    environment = environment_for(lab.running.settings)
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as serve:
        try:
            status = await lab.status(when=lambda status: spread(status) == [2, 2])
            await lab.purchase(8)
            assert (await lab.settle())["verdict"] == "pass"
            first, second = (psutil.Process(node["pid"]) for node in status["nodes"])
            first.kill()
            await lab.status(
                when=lambda status: (
                    spread(status) == [2, 2]
                    and first.pid not in [node["pid"] for node in status["nodes"]]
                )
            )
        finally:
            serve.terminate()
        assert (serve.wait(), second.is_running()) == (0, False)
        assert "ended with -9, and starts again" in serve.stderr.read()
