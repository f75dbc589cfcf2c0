"""`cancel` and `send` act on the sagas that `list` shows with the same filters."""

import asyncio
import os
import subprocess

from harness import SAGALAB, until
from workflows import Festival, FestivalPlanned

from sagalab.coordinator.storage import queries
from sagalab.lab.cli.command import FILTERS
from sagalab.lab.reading.filters import Filters

WAITING = ("--waiting-for", "permit")


def test_every_filter_has_its_flag():
    assert [*FILTERS] == [*Filters._fields]


async def waiting(lab):
    found = await lab.view.sagas(queries.sagas(waiting_for="permit"))
    return {saga["id"] for saga in found["sagas"]}


def verdicts(ran):
    return {saga["id"]: saga["verdict"] for saga in ran.json["sagas"]}


async def typed_in_a_terminal(lab, answer, *arguments):
    keyboard, terminal = os.openpty()
    pipes = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process = await asyncio.create_subprocess_exec(*SAGALAB, *arguments, "--dir", lab.dir, **pipes)
    try:
        asked = await process.stdout.readuntil(b"[y/N]")
        os.write(keyboard, answer)
        await process.communicate()
    finally:
        os.close(keyboard)
        os.close(terminal)
    return asked.decode()


async def test_sagas_are_cancelled_and_sent_to_by_filter(lab):
    lab = await lab(app="workflows:app", start=[{"type": "festival", "count": 0}])
    ids = {"north-1", "north-2", "south-1", "south-2"}
    for saga_id in ids:
        await lab.client.start(Festival, FestivalPlanned(needs_permit=True), id=saga_id)

    async def all_wait():
        return await waiting(lab) == ids

    await until(all_wait)
    south = (*WAITING, "--search", "SOUTH")
    rehearsed = await lab.cli("cancel", *south, "--dry-run", "--json")
    assert verdicts(rehearsed) == {"south-1": "applied", "south-2": "applied"}
    assert "It would then be cancelling." in rehearsed.json["sagas"][0]["details"]
    rehearsed = await lab.cli("send", "festival", "permit", *WAITING, "--dry-run")
    assert rehearsed.out.count("It sends print to hall.") == 4
    assert "north-1 would be applied\n" in rehearsed.out and ", now " not in rehearsed.out
    asked = await typed_in_a_terminal(lab, b"n\n", "cancel", *south)
    assert "south-1 would be applied" in asked and "Cancel 2 sagas?" in asked
    assert await all_wait(), "neither a dry run nor a declined question sends anything"

    cancelled = await lab.cli("cancel", *south, "--reason", "rain", "--json")
    assert verdicts(cancelled) == {"south-1": "applied", "south-2": "applied"}
    assert (await lab.saga("south-1", status="cancelled"))["workflow"]["reason"] == "rain"

    bad = await lab.cli("send", "festival", "permit", *WAITING, "--data", '{"granted": 7}')
    assert "does not fit permit" in bad.error
    permit = ("send", "festival", "permit", "--search", "north", "--message-id", "m-1", "--json")
    assert verdicts(await lab.cli(*permit)) == {"north-1": "applied", "north-2": "applied"}
    assert verdicts(await lab.cli(*permit)) == {"north-1": "duplicate", "north-2": "duplicate"}
    await lab.settle()

    # Nothing waits for a permit any more, so nothing but the code knows that name.
    listed = await lab.cli("list", *WAITING, "--json")
    assert (listed.code, listed.json["total"]) == (0, 0) and "no saga has 'permit'" in listed.err
    again = await lab.cli("cancel", *WAITING)
    assert again.code == 0 and "No saga matches." in again.out
    assert "did you mean 'cancelled'" in (await lab.cli("cancel", "--status", "canceled")).error
    for wrong in (("cancel",), ("cancel", "--type", "festival"), ("cancel", "north-1", *WAITING)):
        assert "one of the two" in (await lab.cli(*wrong)).error
    assert "or a filter" in (await lab.cli("send", "festival", "north-1", "permit", *WAITING)).error
