"""PostgreSQL as an administrator may have set it up."""

import itertools
import secrets
import shutil
from pathlib import Path

import pytest
from harness import until
from pydantic import SecretStr

from sagalab.services import Participant
from sagalab.services.storage import open_store
from sagalab.shared import SagalabError, Settings

psycopg = pytest.importorskip("psycopg")
SHOP = Participant("shop", postgres=[])
POOLER_PORTS = itertools.count(6432)


async def test_a_role_that_owns_only_its_schema_can_migrate_it(postgres):
    url, role = postgres.new_database(), f"shop_{secrets.token_hex(4)}"
    with psycopg.connect(url, autocommit=True) as db:
        db.execute(f"CREATE ROLE {role} LOGIN; CREATE SCHEMA sagalab_shop AUTHORIZATION {role}")
        settings = Settings(database_url=SecretStr(url.replace("//test@", f"//{role}@")))
        async with open_store(SHOP, settings) as store:
            stored = db.execute("SELECT identity FROM sagalab_shop.identity").fetchone()
            assert stored == (store.identity,)


@pytest.mark.parametrize(("in_url", "used"), [("", "15000"), ("&tcp_user_timeout=700", "700")])
async def test_unacknowledged_data_has_a_time_limit_that_the_url_can_change(postgres, in_url, used):
    settings = Settings(database_url=SecretStr(postgres.new_database() + in_url))
    async with open_store(SHOP, settings) as store:
        assert store._db.info.get_parameters().get("tcp_user_timeout") == used


@pytest.mark.parametrize(
    ("given", "used"), [("off", "on"), ("local", "local"), ("remote_apply", "remote_apply")]
)
async def test_a_commit_is_synced_whatever_the_databases_default(postgres, given, used):
    url, setting = postgres.new_database(), "current_setting('synchronous_commit')"
    with psycopg.connect(url, autocommit=True) as db:
        db.execute(f"ALTER DATABASE {db.info.dbname} SET synchronous_commit = {given}")
    shop = Participant("shop", postgres=[f"CREATE TABLE migrated AS SELECT {setting} AS first"])
    async with open_store(shop, Settings(database_url=SecretStr(url))) as store:
        query = f"SELECT first, {setting} FROM migrated"
        assert await store.transaction(lambda t: t.tx.execute(query).fetchone()) == (used, used)


@pytest.fixture
def pooled(postgres, stack):
    """`await pooled(...)` gives the settings for a new database behind a PgBouncer."""
    if not (program := shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")):
        pytest.skip("pgbouncer is not installed")

    async def start(**options):
        # It listens on a socket in the server's folder, whose name the port is part of.
        folder, port = Path(postgres.folder), next(POOLER_PORTS)
        options |= {"listen_port": port, "unix_socket_dir": folder, "auth_type": "any"}
        lines = ["[databases]", f"* = host={folder} port=5432 user=test", "[pgbouncer]"]
        lines += [f"{key} = {value}" for key, value in options.items()]
        (file := folder / f"pooler-{port}.ini").write_text("\n".join(lines))
        file.chmod(0o644)
        stack.callback(stack.enter_context(postgres.run_beside(program, file)).kill)
        await until((folder / f".s.PGSQL.{port}").exists)
        url = postgres.new_database().replace("port=5432", f"port={port}")
        return Settings(database_url=SecretStr(url))

    return start


@pytest.mark.parametrize("in_turn", [0, 1])
async def test_a_pooler_in_transaction_mode_is_refused(pooled, in_turn):
    settings = await pooled(pool_mode="transaction", server_round_robin=in_turn)
    url = settings.database_url.get_secret_value()
    with psycopg.connect(url) as one, psycopg.connect(url) as other:  # The pool gets two sessions.
        one.execute("SELECT")
        other.execute("SELECT")
    with pytest.raises(SagalabError, match="a pooler in transaction mode"):
        async with open_store(SHOP, settings):
            pass


@pytest.mark.parametrize("size", [1, 5])
async def test_a_pooler_in_session_mode_serves_with_no_session_to_spare(pooled, size):
    settings = await pooled(pool_mode="session", default_pool_size=size)
    async with open_store(SHOP, settings) as store:
        assert await store.transaction(lambda t: t.tx.execute("SELECT 1").fetchone()) == (1,)
