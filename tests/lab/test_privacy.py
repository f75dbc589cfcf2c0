"""Other users of the machine can read nothing that sagalab keeps, and cannot use its inspector."""

import asyncio
import os
import shutil
import sqlite3
import stat
import subprocess
from contextlib import closing

import httpx
import psutil
import pytest
from harness import SAGALAB, TESTS, until

from sagalab.lab.scenarios.launch import environment_for


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def readable_by_others(path):
    """The files with content that someone else can reach from `path`, and read."""
    if path.is_dir():
        inside = path.iterdir() if mode(path) & 0o011 else ()
        return {file for entry in inside for file in readable_by_others(entry)}
    return {path} if mode(path) & 0o044 and path.stat().st_size else set()


def released_lab(directory):
    others = shutil.ignore_patterns("manual", "upgrade_steps.toml")
    shutil.copytree(TESTS / "released" / "0.2.0", directory, ignore=others, dirs_exist_ok=True)
    for dump in directory.glob("*.sql"):
        with closing(sqlite3.connect(dump.with_suffix(""))) as db:
            db.executescript(dump.read_text())
        dump.with_suffix("").with_suffix(".migrating").touch()
        dump.unlink()
    for path in (directory, *directory.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)


async def test_a_run_closes_the_default_directory_and_the_earlier_runs_in_it(cli, tmp_path):
    released_lab(tmp_path / ".sagalab" / "runs" / "earlier")
    ran = await cli("run", "failed-transfer", "--json")
    assert mode(tmp_path / ran.json["dir"]) == 0o700
    assert not readable_by_others(tmp_path / ".sagalab")


@pytest.mark.parametrize("is_shared", [False, True], ids=["its own", "with the user's files"])
async def test_a_lab_of_an_earlier_release_is_closed_when_it_starts(cli, tmp_path, is_shared):
    home = tmp_path / "home"
    released_lab(home)
    (home / "logs").mkdir(exist_ok=True)
    own = {home / name for name in ("shop.db", "uv.lock", "logs/shop.log") if is_shared}
    for path in own:
        path.write_text("the user's own")
    try:
        assert (await cli("up", "--detach", "--dir", home, "--policy", "workflow")).code == 0
        assert readable_by_others(home) == own
        assert mode(home) == (0o755 if is_shared else 0o700)
    finally:
        await cli("down", "--dir", home)


async def test_a_new_lab_among_the_users_files_leaves_only_those_readable(cli, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("the user's own")
    tmp_path.chmod(0o755)
    (tmp_path / "sagas.csv").write_text("an earlier export")
    for command in (
        ("run", "late-payment", "--report", "run.html"),
        ("list", "--csv", "sagas.csv"),
        ("trace", "p-1", "--html", "p.html", "--otlp", "p.json", "--mermaid", "p.mmd"),
    ):
        assert (await cli(*command, "--dir", ".")).code == 0
    assert mode(tmp_path) == 0o755
    assert readable_by_others(tmp_path) == {notes}


@pytest.mark.parametrize("command", [("run", "late-payment"), ("up", "--detach")])
async def test_a_lab_never_takes_over_a_file_of_the_users(cli, tmp_path, command):
    (own := tmp_path / "settings.json").write_text('{"theme": "dark"}')
    try:
        assert "settings.json" in (await cli(*command, "--dir", ".")).error
    finally:
        await cli("down", "--dir", ".")
    assert own.read_text() == '{"theme": "dark"}'


@pytest.mark.parametrize("process", ["coordinator", "payment"])
@pytest.mark.parametrize("exists", [False, True], ids=["new", "made by an earlier release"])
async def test_serve_keeps_its_directory_to_its_owner(nats, tmp_path, process, exists):
    home = tmp_path / "data"
    if exists:
        home.mkdir()
        with closing(sqlite3.connect(home / "bank.db")) as db:
            db.execute("CREATE TABLE accounts (name)")
        (home / "bank.migrating").touch()
    settings = await nats(dir=home)
    store = home / ("payment.db" if process == "payment" else "purchase.saga.db")
    command = [*SAGALAB, "serve", process]
    with subprocess.Popen(command, cwd=tmp_path, env=environment_for(settings)) as serving:
        try:
            await until(store.exists)
        finally:
            serving.kill()
    assert mode(home) == 0o700


async def test_the_inspector_needs_a_token_that_only_the_printed_address_carries(cli, tmp_path):
    try:
        address = (await cli("up", "--detach", "--json")).json["inspector"]
        assert f"Inspector: {address}\n" in (await cli("status")).out
        bare, _, token = address.partition("?token=")
        await cli("purchase", "--wait")
        async with httpx.AsyncClient(base_url=bare, timeout=60) as http:
            for path in ("/", "/sagas", "/sagas/purchase/p-1/report", "/?token="):
                assert (await http.get(path)).status_code == 401
            assert (await http.post("/do/clear-faults")).status_code == 401
            header = {"Authorization": f"Bearer {token}"}
            assert "said" in (await http.post("/do/clear-faults", headers=header)).json()

            entered = await http.get(address, follow_redirects=True)
            assert (entered.status_code, str(entered.url)) == (200, bare)
            for path in ("/", "/operate", "/sagas/purchase/p-1/report"):
                page = await http.get(path)
                assert page.status_code == 200 and token not in page.text
        lines = [" ".join(p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"])]
        assert not any(token in line for line in lines)
    finally:
        await cli("down")
    logs = [*(tmp_path / ".sagalab" / "logs").iterdir()]
    assert logs and not any(token in log.read_text() for log in logs)


async def test_the_browser_is_opened_without_the_token_in_its_command_line(tmp_path):
    released_lab(tmp_path / ".sagalab")
    browser, asked = tmp_path / "browser", tmp_path / "asked"
    browser.write_text(f'#!/bin/sh\necho "$1" > {asked}.draft; mv {asked}.draft {asked}\n')
    browser.chmod(0o700)
    screen, terminal = os.openpty()
    environment = os.environ | {"BROWSER": str(browser), "NO_COLOR": "1"}
    with subprocess.Popen([*SAGALAB, "ui"], cwd=tmp_path, env=environment, stdout=terminal) as ui:
        try:
            await until(asked.exists)
            printed = (await asyncio.to_thread(os.read, screen, 1000)).decode()
            token = printed.partition("?token=")[2].split()[0]
            url = asked.read_text().strip()
            assert token not in url
            page = tmp_path / url.removeprefix("file://")
            assert token in page.read_text() and mode(page) == 0o600
        finally:
            ui.terminate()
            os.close(screen)
            os.close(terminal)
    assert not page.exists()
