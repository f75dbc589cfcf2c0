"""A store is never replaced by one that knows less, whatever the broker has lost."""

import shutil
from contextlib import suppress

import pytest
from harness import until
from nats.js.errors import NotFoundError
from tables import rows

from sagalab.shared import SagalabError

SEPARATE = {"coordinators": 2, "stores": "separate"}
QUICK = {"poll_interval": "100ms"}
OLD, EMPTY = "coordinator-1", "coordinator-2"


async def five_sagas_on_one_node(lab, *, trim=True, lease="2s"):
    lab = await lab(QUICK, processes=SEPARATE, timing={"lease": lease})
    await lab.stop(EMPTY)
    shutil.rmtree(lab.dir / EMPTY)
    await held_by(lab, OLD)
    await lab.purchase(5)
    await lab.settle()
    if trim:
        await lab.client.checkpoints("purchase").trim(reason="test")
    return lab


async def held_by(lab, node):
    return await lab.status(when=lambda status: status["holder"] == node and status["driving"])


async def lose_the_brokers_disk_and_start_an_empty_node(lab):
    await lab.stop(OLD)
    await lab.stop("broker")
    shutil.rmtree(lab.dir / "broker/jetstream")
    await lab.start("broker")
    await lab.start(EMPTY)
    await held_by(lab, EMPTY)


def sagas_in(lab, node, file="purchase.saga.db"):
    return rows(lab.dir / node / file, "SELECT count(*) FROM sagas")[0][0]


async def stall_naming(lab, node):
    def names_it(status):
        return status["stall"] and status["stall"]["error"].startswith(f"{node} (on ")

    return (await lab.status(when=names_it))["stall"]


@pytest.mark.parametrize("trim", [True, False])
async def test_an_empty_holder_stalls_and_rebase_goes_on_from_the_node_with_the_data(lab, trim):
    lab = await five_sagas_on_one_node(lab, trim=trim)
    await lose_the_brokers_disk_and_start_an_empty_node(lab)
    await lab.start(OLD)
    stall = await stall_naming(lab, OLD)
    assert "checkpoint rebase" in stall["mend"]
    assert sagas_in(lab, OLD) == 5
    with pytest.raises(SagalabError, match="has the data"):
        await lab.client.checkpoints("purchase").trim(reason="would purge what it needs")

    ran = await lab.cli("checkpoint", "rebase", "purchase", "--yes")
    assert (ran.code, lab.children[EMPTY].restarts) == (0, 0), ran
    await lab.purchase()
    assert (await lab.settle())["verdict"] == "pass"
    await until(lambda: sagas_in(lab, EMPTY) == sagas_in(lab, OLD) == 6)


async def test_where_each_store_knows_something_only_the_operator_gives_one_up(lab):
    lab = await five_sagas_on_one_node(lab)
    checkpoints = lab.client.checkpoints("purchase")
    await lose_the_brokers_disk_and_start_an_empty_node(lab)
    await lab.purchase(2)
    await until(
        lambda: len(rows(lab.dir / EMPTY / "purchase.saga.db", "SELECT 1 FROM archive")) == 2
    )
    await checkpoints.trim(reason="now only its store and snapshot have these two")
    await lab.start(OLD)
    await stall_naming(lab, OLD)

    await checkpoints.rebase(reason="test")
    await stall_naming(lab, EMPTY)
    assert (sagas_in(lab, OLD), sagas_in(lab, EMPTY)) == (5, 2)
    objects = await lab.broker.js.object_store(lab.broker.names.snapshots("purchase"))
    assert len(await objects.list(ignore_deletes=True)) == 2

    refused = await lab.cli("checkpoint", "rebase", "purchase", "--from", "coordinator-9", "--yes")
    assert "no coordinator 'coordinator-9'" in refused.error
    await checkpoints.rebase(reason="test", from_node=OLD)
    await until(lambda: sagas_in(lab, EMPTY) == 5)
    assert (await held_by(lab, OLD))["stall"] is None
    (kept,) = (lab.dir / EMPTY).glob("purchase.saga.before-rebase-*")
    assert sagas_in(lab, EMPTY, kept.name) == 2


@pytest.mark.broker
async def test_without_the_lease_an_empty_node_starts_from_the_snapshot(lab):
    lab = await five_sagas_on_one_node(lab)
    js, names = lab.broker.js, lab.broker.names

    async def has_snapshot():
        with suppress(NotFoundError):
            return await (await js.object_store(names.snapshots("purchase"))).list()

    await js.delete_object_store(names.snapshots("purchase"))
    await until(has_snapshot)

    await lab.stop(OLD)
    await js.delete_key_value(names.lease("purchase"))
    await lab.start(EMPTY)
    assert (await held_by(lab, EMPTY))["stall"] is None
    assert sagas_in(lab, EMPTY) == 5
    await lab.start(OLD)
    await lab.purchase()
    assert (await lab.settle())["verdict"] == "pass"
    await until(lambda: sagas_in(lab, OLD) == 6)


async def test_without_lease_and_snapshot_an_empty_node_lets_the_one_with_the_data_go_first(lab):
    lab = await five_sagas_on_one_node(lab, lease="60s")
    js, names = lab.broker.js, lab.broker.names

    async def has_looked_at_the_lease():
        with suppress(NotFoundError):
            return await js.key_value(names.lease("purchase"))

    await lab.stop(OLD)
    await js.delete_object_store(names.snapshots("purchase"))
    await js.delete_key_value(names.lease("purchase"))
    await lab.start(EMPTY)
    await until(has_looked_at_the_lease)
    await lab.start(OLD)

    status = await lab.status()
    assert (status["holder"], status["stall"]) == (OLD, None)
    await lab.purchase()
    assert (await lab.settle())["verdict"] == "pass"
    await until(lambda: sagas_in(lab, EMPTY) == 6)


async def test_a_kill_amid_a_snapshot_leaves_nothing_behind(lab):
    lab = await lab(QUICK)
    js, bucket = lab.broker.js, lab.broker.names.snapshots("purchase")
    await lab.purchase()
    await lab.settle()
    # The upload goes unanswered, so the node is sure to be amid it when it is killed.
    config = (await js.stream_info(f"OBJ_{bucket}")).config
    await js.update_stream(config, no_ack=True)
    before = set(lab.dir.iterdir())
    await lab.broker.client.publish(
        lab.broker.names.ask_saga("purchase"),
        b'{"question": "trim", "arguments": {"who": "", "reason": ""}}',
        reply=lab.broker.client.new_inbox(),
    )

    async def has_chunk():
        return (await js.stream_info(f"OBJ_{bucket}")).state.messages

    await until(has_chunk)
    assert [path for path in set(lab.dir.iterdir()) - before if path.is_dir()]
    lab.kill(OLD)
    await js.update_stream(config, no_ack=False)
    await lab.status(when=lambda status: status["driving"] and lab.children[OLD].restarts)

    assert [path for path in set(lab.dir.iterdir()) - before if path.is_dir()] == []
    await lab.client.checkpoints("purchase").trim(reason="test")
    (stored,) = await (await js.object_store(bucket)).list(ignore_deletes=True)
    assert await has_chunk() == stored.chunks + 1
