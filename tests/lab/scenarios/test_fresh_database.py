"""Each run with a PostgreSQL participant has a database of its own, and outlives it."""

import asyncio
import signal
import tomllib
from functools import partial

import psycopg
import pytest
import tomli_w
from harness import REPOSITORY, SAGALAB, until

from sagalab.services.storage.postgres.databases import url_of
from sagalab.shared import Settings

EXAMPLES = REPOSITORY / "examples"
TRIPS = EXAMPLES / "trip.toml"


def rows(url, query):
    with psycopg.connect(url) as db:
        return db.execute(query).fetchall()


def databases_of_runs(url):
    return rows(url, "SELECT datname FROM pg_database WHERE datname LIKE 'sagalab_run_%'")


@pytest.fixture
def url(postgres):
    """The database that the user names. Nothing may be left in it, or beside it."""
    yield (url := postgres.new_database())
    assert rows(url, "SELECT relname FROM pg_stat_user_tables") == databases_of_runs(url) == []


async def test_a_run_can_be_read_after_its_database_is_dropped(cli, url, tmp_path):
    ran = await cli("run", TRIPS, "--database-url", url, "--json")
    assert (ran.code, ran.json["unmet"]) == (0, [])
    assert not (tmp_path / ran.json["dir"] / "hotels.db").exists()
    findings = (await cli("audit", "--json")).json
    assert (findings["verdict"], findings["not_audited"]) == ("pass", {})
    assert findings["ledgers"] == ran.json["ledgers"]
    spans = (await cli("trace", "trip-1", "--json")).json["spans"]
    assert "hotels" in {span["service"] for span in spans}


@pytest.mark.parametrize("first", ["SQLite", "PostgreSQL"])
async def test_a_lab_does_not_resume_on_another_kind_of_database(cli, postgres, first):
    given = {"SQLite": {}, "PostgreSQL": {"SAGALAB_DATABASE_URL": postgres.new_database()}}
    up = partial(cli, "up", "--detach", "--no-inspector", "--app", "trip:app")
    app = {"SAGALAB_APP_DIR": str(EXAMPLES)}
    try:
        assert (await up(env=app | given.pop(first))).code == 0
        await cli("down")
        assert (
            f"hotels has its records in {first}" in (await up(env=app | given.popitem()[1])).error
        )
    finally:
        await cli("down")


async def test_a_lab_resumes_on_its_own_records_wherever_they_are(cli, postgres):
    first, empty = postgres.new_database(), postgres.new_database()
    up = partial(cli, "up", "--detach", "--no-inspector", "--app", "trip:app")
    up = partial(up, env={"SAGALAB_APP_DIR": str(EXAMPLES)})
    try:
        assert (await up("--database-url", first)).code == 0
        await cli("down")
        assert "does not have the records of hotels" in (await up("--database-url", empty)).error
        moved = url_of(Settings(database_url=first), "moved").get_secret_value()
        with psycopg.connect(empty, autocommit=True) as db:
            name = psycopg.conninfo.conninfo_to_dict(first)["dbname"]
            db.execute(f"ALTER DATABASE {name} RENAME TO moved")
        assert (await up("--database-url", moved)).code == 0
    finally:
        await cli("down")


async def test_seeds_and_shrinking_start_each_run_empty(cli, url, tmp_path):
    cli = partial(cli, env={"SAGALAB_APP_DIR": str(EXAMPLES)})
    options = ("--database-url", url, "--simulate", "--json")
    seeds = await cli(
        "chaos", "--app", "trip:app", "--seed", 1, "--seeds", 2, "--sagas", 4, *options
    )
    assert (seeds.code, len(seeds.json["runs"]), seeds.json["failed"]) == (0, 2, [])

    failing = tomllib.loads(TRIPS.read_text()) | {"expect": {"cancelled": 0}}
    (tmp_path / "failing.toml").write_text(tomli_w.dumps(failing))
    shrunk = await cli("shrink", "failing.toml", "--save", "small.toml", *options)
    assert shrunk.code == 0, shrunk
    assert len(tomllib.loads((tmp_path / "small.toml").read_text())["start"]) == 1


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
async def test_an_interrupted_run_drops_its_database(url, tmp_path, ending):
    command = [*SAGALAB, "run", TRIPS, "--database-url", url]
    default = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A background job ignores it.
    playing = await asyncio.create_subprocess_exec(*command, cwd=tmp_path, preexec_fn=default)
    await until(lambda: databases_of_runs(url))
    playing.send_signal(ending)
    assert await playing.wait() != 0


async def test_a_role_that_cannot_create_databases_is_told_so(cli, url):
    with psycopg.connect(url, autocommit=True) as db:
        db.execute("CREATE ROLE modest LOGIN")
    refused = await cli("run", TRIPS, "--database-url", url.replace("//test@", "//modest@"))
    assert refused.error.startswith("cannot create a database for the run: permission denied")


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ("postgres://u:p%2F@h:1/shop?sslmode=require", "postgres://u:p%2F@h:1/new?sslmode=require"),
        ("postgresql://h?dbname=shop", "postgresql://h/new"),
        ("dbname=shop host=h", "dbname=new host=h"),
    ],
)
def test_only_the_name_of_the_database_changes(given, wanted):
    assert url_of(Settings(database_url=given), "new").get_secret_value() == wanted
