"""A command that cannot know its outcome says so, and how to send the same again."""

import asyncio
import shlex

import pytest
from harness import sagalab


def error_of(ran):
    """The last line. A warning about the broker may come before it."""
    assert (ran.code, ran.out) == (2, ""), ran
    assert "id=" not in ran.err, "advice for Python callers does not belong here"
    return ran.err.splitlines()[-1]


async def run_again(lab, error):
    command = shlex.split(error.rpartition("run: ")[2])
    assert command[0] == "sagalab", error
    return await sagalab(*command[1:], cwd=lab.dir.parent)


async def test_commands_name_the_ids_and_the_command_that_repeats_them(lab, tmp_path):
    lab = await lab()
    await lab.purchase()
    (tmp_path / "found.csv").write_text("id,step,outcome,evidence\np-1,payment,succeeded,a call\n")
    settings, start = lab.running.settings, ("start", "purchase", "--data", '{"quantity": 2}')
    token = settings.nats_token.get_secret_value()
    remote = ("--nats-url", settings.nats_url, "--nats-token", token)

    # The log stores the messages and acknowledges none.
    await lab.settle()
    await lab.stop("coordinator-1")
    log = lab.broker.names.log("purchase")
    config = (await lab.broker.js.stream_info(log.stream)).config
    await lab.broker.js.update_stream(config.evolve(no_ack=True))
    batch, single, csv, deployed = await asyncio.gather(
        lab.cli("purchase", "--count", 3, "--json"),
        lab.cli(*start, "--json"),
        lab.cli("resolve", "--csv", tmp_path / "found.csv", "--json"),
        sagalab("purchase", "--count", 2, *remote, cwd=tmp_path),
    )
    await lab.broker.js.update_stream(config)
    await lab.start("coordinator-1")
    await lab.status(when=lambda status: status["driving"])

    for ran, count in ((batch, 3), (single, 1)):
        again = (await run_again(lab, error_of(ran))).json
        assert again["verdicts"] == {"duplicate": count}
        ids = [saga["id"] for saga in again["sagas"]]
        assert f"the outcome of {' to '.join(dict.fromkeys([ids[0], ids[-1]]))} is unk" in error_of(
            ran
        )
    assert "the outcome for p-1 is unknown" in error_of(csv)
    assert (await run_again(lab, error_of(csv))).json["sagas"][0]["id"] == "p-1"

    assert token not in deployed.err
    added = shlex.split(error_of(deployed).rpartition("repeat this command, and add: ")[2])
    again = await sagalab("purchase", "--count", 2, *remote, *added, "--json", cwd=tmp_path)
    assert again.json["verdicts"] == {"duplicate": 2}
    assert (await lab.settle())["ledgers"]["charges"] == 7
    assert (await lab.cli("purchase", "--first", 2)).error == "--first needs --id"


@pytest.mark.simulated
async def test_a_batch_that_a_full_log_cuts_short_is_not_called_refused(lab):
    lab = await lab({"stream_bytes_max": 5000})
    error = error_of(await lab.cli("purchase", "--count", 100))
    assert "the outcome of p-1 to p-100 is unknown" in error
    assert "is full" in error
    assert error.endswith("--id p --first 1")
