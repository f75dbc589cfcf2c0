import json
import secrets
import socket

import pytest

from sagalab.lab.processes.brokers import Brokers
from sagalab.lab.processes.ports import reserved_port


@pytest.fixture
def unlucky(monkeypatch):
    """Chance offers every port three times in a row."""
    choose, offers = secrets.choice, []

    def choice(ports):
        if not offers:
            offers.extend([choose(ports)] * 3)
        return offers.pop()

    monkeypatch.setattr(secrets, "choice", choice)


def test_clusters_that_have_not_started_yet_share_no_port(unlucky, stack, tmp_path):
    addresses = []
    for _ in range(2):
        brokers = Brokers(3, stack, sync_each_write=False)
        for name in brokers.names:
            brokers.command(name, tmp_path)
            config = json.loads((tmp_path / name / "nats.conf").read_text())
            addresses += [config["listen"], config["cluster"]["listen"]]
    assert len(set(addresses)) == 12


def test_a_port_that_another_program_listens_on_is_passed_over(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as other:
        choose, offers = secrets.choice, [taken := other.getsockname()[1]]
        monkeypatch.setattr(secrets, "choice", lambda ports: (offers or [choose(ports)]).pop())
        with reserved_port() as port, socket.create_server(("127.0.0.1", port)):
            assert not offers and port != taken
