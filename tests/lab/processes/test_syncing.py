"""Every command that starts a broker has it sync each write, unless told otherwise."""

import json

import pytest

from sagalab.lab.processes.nats_binary import find_nats_server, version_of
from sagalab.lab.scenarios.scenario import load_scenario

SCENARIO = '[timing]\ntimeout = "1m"\n[processes]\nsync_each_write = false\n'


def syncs(lab):
    config = json.loads((lab / "broker" / "nats.conf").read_text())
    return config["jetstream"].get("sync_interval") == "always"


@pytest.mark.broker
async def test_a_lab_syncs_where_its_server_can_and_status_says_if_it_does_not(cli, tmp_path):
    can = version_of(find_nats_server()) >= (2, 10)
    try:
        ran = await cli("up", "--detach", "--no-inspector")
        assert (ran.code, ran.err.count("cannot sync each write")) == (0, 0 if can else 1)
        assert syncs(tmp_path / ".sagalab") == can
        assert (await cli("status", "--json")).json["syncs_each_write"] == can
        assert ("acknowledges before it syncs" in (await cli("status")).out) != can
    finally:
        await cli("down")


@pytest.mark.broker("2.9")
async def test_a_command_that_starts_two_labs_says_once_that_the_server_cannot(cli):
    ran = await cli("run", "failed-transfer", "--compare", "--json")
    assert (ran.json["careful"]["unmet"], ran.err.count("cannot sync each write")) == ([], 1)


@pytest.mark.broker("newest")
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["failed-transfer", "--no-sync-each-write"], False),
        (["fast.toml"], False),
        (["fast.toml", "--sync-each-write"], True),
    ],
)
async def test_the_flag_overrides_the_scenario(cli, tmp_path, arguments, expected):
    (tmp_path / "fast.toml").write_text(SCENARIO)
    ran = await cli("run", *arguments, "--json")
    assert syncs(tmp_path / ran.json["dir"]) == expected


@pytest.mark.parametrize("name", ["bench", "chaos", "demo", "run", "shrink", "sweep", "up"])
async def test_every_command_that_starts_a_broker_has_the_flag(cli, name):
    assert "--no-sync-each-write" in (await cli(name, "--help", env={"COLUMNS": "200"})).out


async def test_a_saved_schedule_keeps_the_flag(cli, tmp_path):
    # The schedule is saved before the lab starts, which it cannot do in a file.
    (tmp_path / "file").touch()
    await cli("chaos", "--no-sync-each-write", "--save", "saved.toml", "--dir", "file")
    assert load_scenario(str(tmp_path / "saved.toml")).processes.sync_each_write is False
