import asyncio
import json
import shutil
import subprocess

import pytest
from harness import until

from sagalab.lab.processes.brokers import free_port
from sagalab.lab.processes.nats_binary import find_nats_server
from sagalab.shared import SagalabError, Settings
from sagalab.shared.broker import connect


@pytest.mark.broker
@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
async def test_tls_with_a_private_authority_and_a_client_certificate(tmp_path):
    cert, key, port = tmp_path / "cert.pem", tmp_path / "key.pem", free_port()
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=localhost"
    names = ("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert)
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    tls = {"cert_file": str(cert), "key_file": str(key), "ca_file": str(cert), "verify": True}
    (tmp_path / "nats.conf").write_text(
        json.dumps({"listen": f"127.0.0.1:{port}", "tls": tls}, indent=2)
    )
    server = await asyncio.create_subprocess_exec(
        find_nats_server(), "-c", tmp_path / "nats.conf", stderr=subprocess.DEVNULL
    )

    async def connects(**files):
        async with connect(Settings(nats_url=f"tls://127.0.0.1:{port}", **files)) as broker:
            return broker.client.is_connected

    try:
        await until(lambda: connects(tls_ca=cert, tls_cert=cert, tls_key=key))
        with pytest.raises(SagalabError, match="certificate verify failed"):
            await connects()
        with pytest.raises(SagalabError, match=r"missing\.pem"):
            await connects(tls_ca=tmp_path / "missing.pem")
    finally:
        server.kill()
        await server.wait()
