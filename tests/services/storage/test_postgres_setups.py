"""PostgreSQL as an administrator may have set it up."""

import secrets

import pytest
from pydantic import SecretStr

from sagalab.services import Participant
from sagalab.services.storage import open_store
from sagalab.shared import Settings

psycopg = pytest.importorskip("psycopg")
SHOP = Participant("shop", postgres=[])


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
