"""Brokers whose administrator has set logins and limits."""

import pytest
from harness import until
from nats.errors import BadSubjectError, MaxPayloadError

from sagalab.shared import SagalabError
from sagalab.shared.jetstream.broker import connect, patiently
from sagalab.shared.jetstream.kv import KvValue
from sagalab.shared.jetstream.rpc import answering, ask
from sagalab.shared.jetstream.work_queue import work_queue
from sagalab.shared.questions import Question

STRICT = {
    "jetstream": {"limits": {"max_ack_pending": 500, "max_request_batch": 256}},
    "accounts": {
        "shop": {
            "users": [{"user": "u", "password": "p"}],
            "limits": {"max_payload": 65536},
            "jetstream": {"max_bytes_required": True, "max_ack_pending": 100},
        }
    },
}


def logged_in(settings, login="u:p"):
    return settings.model_copy(update={"nats_url": settings.nats_url.replace("//", f"//{login}@")})


@pytest.mark.broker
async def test_a_strict_account_gets_advice_and_then_works(nats):
    settings = logged_in(await nats(server=STRICT))
    async with connect(settings) as broker:
        channel, cell = broker.names.commands("shop"), KvValue(broker, "cell")
        for create in (lambda: broker.ensure(channel), cell.ensure):
            with pytest.raises(SagalabError, match=r"max bytes set; .* --stream-bytes-max"):
                await patiently("set up", create)

        settings.stream_bytes_max = 1_000_000
        await cell.ensure()
        revision = 0
        for _ in range(40):  # More in all than the bucket may hold at once.
            revision = await cell.swap(revision, b"x" * 50_000)
        assert revision == 40
        async with work_queue(broker, channel, lambda: None) as queue:
            await queue.ensure()
            await broker.js.publish(channel.subject, b"hello")
            await until(lambda: queue.buffer or queue.ask())


@pytest.mark.broker
async def test_a_scenario_runs_in_a_strict_account(nats, cli):
    run = ("run", "late-payment", "--nats-url", logged_in(await nats(server=STRICT)).nats_url)
    ran = await cli(*run, "--stream-bytes-max", 5_000_000, "--json")
    assert (ran.json["unmet"], ran.json["audit"]["verdict"], ran.code) == ([], "pass", 0)


@pytest.mark.broker
@pytest.mark.parametrize("whose", ["server", "account"])
async def test_max_payload_never_costs_the_connection(nats, whose):
    if whose == "server":
        settings = await nats(server={"max_payload": 65536})
    else:
        settings = logged_in(await nats(server=STRICT))

    async def answerer(question, arguments):
        return "x" * 300_000

    async with connect(settings) as broker, answering(broker, "asked", answerer):
        assert broker.client.max_payload == 65536
        headers, room = {"Key": "é"}, 65536 - len("NATS/1.0\r\nKey: é\r\n\r\n".encode())
        await broker.client.publish("full", b"x" * room, headers=headers)
        with pytest.raises(MaxPayloadError, match=r"65,537 bytes .* max_payload is 65,536"):
            await broker.client.publish("over", b"x" * (room + 1), headers=headers)
        with pytest.raises(BadSubjectError):
            await broker.client.publish("s" * 5000)
        with pytest.raises(SagalabError, match="max_payload is 65,536"):
            await ask(broker, "asked", Question("anything", str, {"text": "x" * 70_000}))
        assert await ask(broker, "asked", Question("anything", str)) == "x" * 300_000


async def test_a_password_may_hold_any_character_and_is_never_shown(nats):
    users = [{"user": "a@b", "password": "top/se,c#r?et:%"}, {"user": "old", "password": "50%25"}]
    settings = await nats(server={"authorization": {"users": users}})
    for login in ("a%40b:top%2Fse%2Cc%23r%3Fet%3A%25", "old:50%2525"):
        async with connect(logged_in(settings, login)) as broker:
            assert broker.client.is_connected

    for password, advice in [
        ("top/secret", "write / as %2F"),
        ("top,secret", "a comma as %2C"),
        ("top#secret", "# as %23"),
        ("top%2Fsecret", "refuses the login"),
    ]:
        with pytest.raises(SagalabError, match=advice) as refused:
            async with connect(logged_in(settings, f"old:{password}")):
                pass
        assert "top" not in str(refused.value) and "secret" not in str(refused.value)
