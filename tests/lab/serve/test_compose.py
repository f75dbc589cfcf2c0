"""compose.yaml without an engine: checked by Compose, and its commands run as local processes."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys

import httpx
import pytest
import yaml
from collector import collecting
from harness import REPOSITORY, SAGALAB, until
from prometheus_client.parser import text_string_to_metric_families

from sagalab.lab.directory import LabDirectory
from sagalab.lab.processes.nats_binary import find_nats_server, version_of
from sagalab.lab.processes.supervisor import Child, supervising

COMPOSE = yaml.safe_load((REPOSITORY / "compose.yaml").read_text())
SERVICES = COMPOSE["services"]
TOKEN = "a-token-for-this-test"


def test_compose_accepts_the_file():
    program = shutil.which("docker-compose")
    command = [program] if program else ["docker", "compose"]
    if not shutil.which(command[0]) or subprocess.run([*command, "version"]).returncode:
        pytest.skip("neither docker-compose nor `docker compose` is on PATH")
    checked = subprocess.run([*command, "config", "-q"], cwd=REPOSITORY, capture_output=True)
    assert checked.returncode == 0, checked.stderr


@pytest.mark.parametrize("name", SERVICES)
def test_a_service_is_pinned_checked_and_published_on_loopback_only(name):
    service = SERVICES[name]
    dockerfile = (REPOSITORY / "Dockerfile").read_text()
    image = service.get("image") or re.search(r"^FROM (\S+)", dockerfile)[1]
    assert re.search(r":\d+\.\d+\.\d+", image)
    assert "image" in service or "\nUSER sagalab\n" in dockerfile
    assert service["healthcheck"]["test"]
    assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))


class Container:
    """A service with its volumes as directories, and its names and ports as loopback's."""

    def __init__(self, name, root, port, nats_port, collector):
        self.service, self.port = SERVICES[name], port
        self.url = f"http://127.0.0.1:{self.port}"
        self._local = {
            "0.0.0.0": "127.0.0.1",
            "nats://nats": "nats://127.0.0.1",
            "4222": str(nats_port),
            "http://jaeger:4318": collector.url,
            "${SAGALAB_INSPECTOR_TOKEN:-}": TOKEN,
            **dict.fromkeys(("8222", "9464", "8080"), str(self.port)),
        }
        for volume, _, mount in (text.partition(":") for text in self.service["volumes"]):
            (root / volume).mkdir(exist_ok=True)
            self._local[mount] = str(root / volume)
        for config in self.service.get("configs", ()):
            file = root / f"{config['source']}.conf"
            file.write_text(self._localised(COMPOSE["configs"][config["source"]]["content"]))
            self._local[config["target"]] = str(file)
        program, *arguments = map(self._localised, self.service["command"])
        programs = {"sagalab": SAGALAB, "nats-server": [str(find_nats_server())]}
        environment = {
            key: self._localised(value)
            for key, value in self.service.get("environment", {}).items()
        }
        self.child = Child(name, [*programs[program], *arguments], os.environ | environment, root)

    def _localised(self, text):
        pattern = "|".join(map(re.escape, self._local))
        return re.sub(pattern, lambda match: self._local[match[0]], text)

    async def is_healthy(self):
        _, program, *arguments = map(self._localised, self.service["healthcheck"]["test"])
        if program == "wget":  # The image has it; this machine need not.
            arguments = ["-c", f"import urllib.request as r; r.urlopen({arguments[-1]!r})"]
        await asyncio.sleep(0.3)
        check = await asyncio.create_subprocess_exec(
            sys.executable, *arguments, stderr=subprocess.DEVNULL
        )
        return await check.wait() == 0


async def test_the_services_own_commands_carry_a_purchase_and_show_a_stall(tmp_path, free_port):
    if version_of(find_nats_server()) < (2, 10):
        pytest.skip("the broker's configuration needs nats-server 2.10")
    with collecting() as collector:
        async with (
            supervising(LabDirectory(tmp_path)) as supervisor,
            httpx.AsyncClient(headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60) as http,
        ):
            nats_port, up = free_port(), {}
            waiting = [name for name in SERVICES if name != "jaeger"]
            while waiting:
                ready = [n for n in waiting if up.keys() >= {*SERVICES[n].get("depends_on", ())}]
                for name in ready:
                    up[name] = Container(name, tmp_path, free_port(), nats_port, collector)
                    await supervisor.start(up[name].child)
                    waiting.remove(name)
                for name in ready:
                    await until(up[name].is_healthy)

            broker = (await http.get(f"{up['nats'].url}/jsz")).json()
            assert broker["config"]["sync_always"]

            async def do(control, **form):
                answer = await http.post(f"{up['inspector'].url}/do/{control}", data=form)
                assert "said" in answer.json(), answer.text
                return answer.json()["said"]

            async def shows(path, words):
                return words in (await http.get(up["inspector"].url + path)).text

            async def metrics(name):
                scraped = (await http.get(f"{up[name].url}/metrics")).text
                return {
                    (
                        sample.name.removeprefix("sagalab_"),
                        sample.labels.get("saga_verdict"),
                    ): sample.value
                    for family in text_string_to_metric_families(scraped)
                    for sample in family.samples
                }

            async def reaches(name, metric, wanted):
                async def is_there():
                    return wanted((await metrics(name)).get((metric, None), -1))

                await until(is_there)

            # The file's own timeout of 2 s stands, so on a busy machine it may end as cancelled.
            saga_id = (await do("purchase", amount="12.50", count="1")).partition(":")[0]
            await until(lambda: shows(f"/sagas/purchase/{saga_id}", "settled in"))
            await until(lambda: shows("/", '<span class="figure good">pass</span>'))
            services = {"coordinator", "reservation", "payment"}
            await until(lambda: {service for service, _ in collector.spans} == services)
            assert len({span.trace_id for _, span in collector.spans}) == 1
            assert httpx.get(up["inspector"].url).status_code == 401

            holding = {
                n: (await metrics(n))["holder", None] for n in ("coordinator-1", "coordinator-2")
            }
            assert sorted(holding.values()) == [0, 1]
            holder = max(holding, key=holding.get)
            settled = await metrics(holder)
            assert settled["saga_duration_seconds_count", None] == 1
            assert settled["verdicts_total", "applied"] >= 3
            assert settled["sagas_open", None] == settled["unknown_outcome_age_seconds", None] == 0

            await do("add-fault", do="hold", on="payment.*")
            await do("add-fault", do="raise", on="timeout")
            stuck = (await do("purchase", amount="12.50", count="1")).partition(":")[0]
            await reaches(holder, "stall_seconds", lambda seconds: seconds > 0)
            await reaches("payment", "outbox_depth", lambda depth: depth >= 1)
            stalled = await metrics(holder)
            assert stalled["lag", None] >= 1 and stalled["unknown_outcome_age_seconds", None] > 1
            assert (stalled["sagas_open", None], stalled["sagas_at_risk", None]) == (1, 1250)
            readiness = await http.get(f"{up[holder].url}/readyz")
            assert readiness.status_code == 503
            assert "purchase is stalled" in readiness.json()["problems"][0]
            assert (await http.get(f"{up[holder].url}/healthz")).status_code == 200

            log = (tmp_path / "logs" / f"{holder}.log").read_text()
            stall = next(e for e in map(json.loads, log.splitlines()) if "stalls" in e["message"])
            assert (stall["level"], stall["process"], stall["saga_id"]) == ("error", holder, stuck)
            assert await shows(f"/sagas/purchase/{stuck}", stall["trace_id"])
