import asyncio
import shutil
import subprocess

import pytest
import uvloop
from harness import until

from sagalab.shared import SagalabError
from sagalab.shared.jetstream.broker import connect


@pytest.fixture
def files(tmp_path):
    """A certificate that is its own authority, and its key, as settings."""
    if not shutil.which("openssl"):
        pytest.skip("openssl makes the certificate")
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=localhost"
    names = ("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert)
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    return {"tls_ca": cert, "tls_cert": cert, "tls_key": key}


def tls_block(files, **more):
    cert, key = str(files["tls_cert"]), str(files["tls_key"])
    return {"tls": {"cert_file": cert, "key_file": key, "ca_file": cert, "timeout": 30, **more}}


async def connects(settings, **changes):
    url = settings.nats_url.replace("nats://", "tls://")
    async with connect(settings.model_copy(update={"nats_url": url, **changes})) as broker:
        return broker.client.is_connected


@pytest.mark.broker
async def test_tls_with_a_private_authority_and_a_client_certificate(nats, files, tmp_path):
    settings = await nats(server=tls_block(files, verify=True))
    assert await connects(settings, **files)
    with pytest.raises(SagalabError, match="certificate verify failed"):
        await connects(settings)
    with pytest.raises(SagalabError, match=r"missing\.pem"):
        await connects(settings, tls_ca=tmp_path / "missing.pem")
    with pytest.raises(SagalabError, match="needs a broker with `handshake_first`"):
        await connects(settings, **files, tls_handshake_first=True)


async def test_a_broker_without_tls_is_refused_when_tls_was_asked_for(nats, files):
    settings = await nats()
    for changes in ({}, {"nats_url": settings.nats_url, "tls_ca": files["tls_ca"]}):
        with pytest.raises(SagalabError, match="the broker offers none"):
            await connects(settings, **changes)


@pytest.mark.broker("newest", "2.10")
async def test_a_broker_that_shakes_hands_first(nats, files):
    settings = await nats(server=tls_block(files, handshake_first=True))
    assert await connects(settings, **files, tls_handshake_first=True)
    with pytest.raises(SagalabError, match="give --tls-handshake-first"):
        await connects(settings, **files)


async def test_under_uvloop_a_lost_tls_connection_is_made_again(nats, files):
    settings = await nats(server=tls_block(files, verify=True))

    async def lose_the_connection():
        async with connect(settings.model_copy(update=files)) as broker:
            broker.client._transport._io_writer.transport.abort()
            broker.client.send("unsent", b"in the outage")
            await until(lambda: broker.reconnects)
            return await broker.js.account_info()

    assert (await asyncio.to_thread(uvloop.run, lose_the_connection())).streams == 0


SEED = f"-----BEGIN USER NKEY SEED-----\nSU{'A' * 56}\n------END USER NKEY SEED------\n"
JWT = "-----BEGIN NATS USER JWT-----\na.b.c\n------END NATS USER JWT------\n"


@pytest.mark.parametrize(
    ("flags", "content", "cause"),
    [
        (["--nats-creds"], "hello", "is not a NATS credentials file"),
        (["--nats-creds"], SEED, "is not a NATS credentials file"),
        (["--nats-creds"], JWT + SEED, "refuses the login"),
        (["--tls-ca"], "hello", "tls_ca: cannot read a PEM certificate from wrong"),
        (["--tls-cert", "--tls-key"], "hello", "and its key from wrong"),
    ],
    ids=["no credentials", "no JWT", "a stranger's credentials", "no authority", "no key"],
)
async def test_a_wrong_file_is_named_in_one_line(nats, cli, tmp_path, flags, content, cause):
    # A server with an NKEY user sends a challenge, which makes the client read its file.
    user = {"nkey": "UDXU4RCSJNZOIQHZNWXHXORDPRTGNJAHAHFRGZNEEJCPQTT2M7NLCNF4"}
    settings = await nats(server={"authorization": {"users": [user]}})
    (tmp_path / "wrong").write_text(content)
    given = [word for flag in flags for word in (flag, "wrong")]
    assert cause in (await cli("status", "--nats-url", settings.nats_url, *given)).error
