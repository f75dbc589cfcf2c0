"""Handlers use an ORM inside the transaction that records their outcome, on both stores."""

import pytest
from harness import until

from sagalab.services.runtime import queries
from sagalab.shared.jetstream.rpc import ask

# What each way of going wrong is reported as.
MISTAKES = {
    "django": {
        "raise": "a bug",
        "commit": "forbidden when an 'atomic' block is active",
        "swallow": "an error occurred in the current transaction",
        "dangle": "foreign key constraint",
    },
    "sqlalchemy": {
        "raise": "a bug",
        "commit": "must not commit",
        "commit below": "must not commit",
        "swallow": "rolled back due to a previous exception",
    },
}


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
@pytest.mark.parametrize("orm", MISTAKES)
async def test_its_writes_commit_with_the_outcome_or_not_at_all(open_depot, request, orm, store):
    url = request.getfixturevalue("postgres").new_database() if store == "postgres" else None
    depot = await open_depot(url)
    # Only the participant's own process imports the app, since Django is set up once for good.
    depot.settings.app = f"orm_depot.with_{orm}:app"
    await depot.start()

    async def asked(question):
        return await ask(depot.broker, depot.broker.names.ask_participant("depot"), question)

    async def effects():
        return sorted((e[0].split("/")[1], e[1]) for e in (await asked(queries.books()))["effects"])

    for how, cause in MISTAKES[orm].items():
        saga = how.replace(" ", "-")
        await depot.send("store", saga, how=how)

        async def is_reported(saga=saga, cause=cause):
            complaints = (await asked(queries.activity()))["complaints"]
            return any(c["saga"] == saga and cause in c["reason"].lower() for c in complaints)

        await until(is_reported)
        assert (await depot.ask("inquire", saga))[1] == {"reason": "never received"}
    assert await depot.ask("store", "refused", how="refuse") == (
        "depot.failed",
        {"reason": "taken"},
    )
    for saga in ("nested", "well"):
        assert (await depot.ask("store", saga, how=saga))[0] == "depot.succeeded", depot.log()
    assert await depot.ask("unstore", "well") == ("unstore.confirmed", {})
    kept = [("nested", "store"), ("well", "store"), ("well", "unstore")]
    assert await effects() == kept

    await depot.fault(do="crash", process="depot", point="before-commit", saga="crashed", times=1)
    assert (await depot.ask("store", "crashed"))[0] == "depot.succeeded"
    assert await effects() == [("crashed", "store"), *kept]
    if orm == "django":
        await until(lambda: (depot.dir / "committed-crashed").exists())
        hooks = {path.name.removeprefix("committed-") for path in depot.dir.glob("committed-*")}
        assert hooks == {"nested", "well", "crashed"}
    if store == "postgres":
        assert (await depot.ask("store", "deadlocked", how="deadlock"))[0] == "depot.succeeded"
        assert "batches now take turns" in depot.log()
