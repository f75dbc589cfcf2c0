"""What the command prints: its version, its help, and its tables in a narrow terminal."""

import time
import tomllib
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from harness import REPOSITORY
from typer.testing import CliRunner

from sagalab.lab.cli import cli
from sagalab.lab.cli.listing import list_sagas
from sagalab.lab.cli.reports import draw_results
from sagalab.lab.reading.filters import Filters
from sagalab.lab.terminal.output import Output
from sagalab.lab.terminal.waterfall import draw_trace, remark
from sagalab.services.protocol.admission import Admission


@pytest.fixture
def out():
    output = Output(as_json=False)
    output.console.width = 80
    return output


def printed(capsys):
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= 80
    return [" ".join(line.split()) for line in lines]


def test_version():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    ran = CliRunner().invoke(cli, ["--version"])
    assert (ran.exit_code, ran.output) == (0, f"sagalab {project['version']}\n")


@pytest.mark.parametrize("words", ["", "list", "fault", "fault add"])
def test_help_shows_no_value_after_a_flag(words):
    shown = CliRunner().invoke(cli, [*words.split(), "--help"]).output
    assert "Show this message" in shown
    assert "<bool>" not in shown


def test_a_trace_has_a_line_for_each_span(out, capsys):
    steps = [
        ("process purchase.requested", {"saga.status.after": "pending"}),
        ("fault hold payment.succeeded", {"fault.do": "hold", "fault.ended": "saw timeout"}),
        ("process payment.succeeded", {"saga.verdict": "late"}),
    ]
    spans = [
        {"span_id": n, "parent_id": n - 1, "start": n, "end": n + 1, "service": "coordinator"}
        | {"saga": "p-1", "name": name, "attributes": attributes}
        for n, (name, attributes) in enumerate(steps)
    ]
    draw_trace(
        out, {"saga": "p-1", "trace_id": "f" * 32, "spans": spans, "family": [], "lacking": []}
    )
    assert [line.split(" ", 3)[3] for line in printed(capsys)[-3:]] == [
        "process purchase.requested (now pending)",
        "FAULT hold payment.succeeded (until timeout)",
        "process payment.succeeded LATE",
    ]


@pytest.mark.parametrize("admission", [one for one in Admission if one is not Admission.RUN])
def test_a_trace_explains_each_admission(admission):
    stored = admission.name.lower().replace("_", " ")
    assert remark({"attributes": {"saga.admission": stored}}) not in (stored, "")


def test_runs_side_by_side_keep_each_count_whole(out, capsys):
    audit = {"verdict": "pass", "violations": [], "open": 0, "exposure": "0.00", "not_audited": {}}
    run = {key: {} for key in ("statuses", "events", "faults", "complaints", "stalls")}
    run |= dict.fromkeys(("faults_fired", "released_at_end", "timed_out", "not_accepted"), 0)
    run |= {
        "dir": "runs/tour",
        "sagas": {"started": 20, "completed": 7, "cancelled": 13},
        "ledgers": {"charges": 18, "refunds": 11, "reservations": 20, "releases": 13},
        "audit": audit | {"committed": 0, "keeping": 0, "domain_events": {"on_their_way": 0}},
    }
    draw_results(out, {"naive": run, "careful": run})
    assert {"13 cancelled 13 cancelled", "11 refunds 11 refunds"} <= set(printed(capsys))


async def test_a_list_has_a_line_for_an_escalated_saga(out, capsys):
    saga = {"id": "transfer-1234", "type": "transfer", "status": "cancelling"}
    saga |= {"escalated": True, "disputed": False, "parked": None, "waiting_for": ["payback"]}
    saga |= {"at_risk_cents": 2500, "started": time.time() - 1800}

    async def sagas(*arguments, **filters):
        return {"sagas": [saga], "total": 1, "at_risk_cents": 2500}

    await list_sagas(
        SimpleNamespace(filter_values=AsyncMock(return_value={}), sagas=sagas), out, Filters()
    )
    row = "transfer-1234 transfer cancelling escalated payback 25.00 30 min ago"
    assert row in printed(capsys)
