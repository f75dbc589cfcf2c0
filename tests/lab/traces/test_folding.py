"""Which of a workflow's steps are folded, and how the rest is drawn. No process runs here."""

import io

import pytest
from rich.console import Console

from sagalab.coordinator.storage.queries.details import not_started
from sagalab.lab.histories.calls import findings, grouped, hidden_keys, named, records
from sagalab.lab.histories.family import Family, Member
from sagalab.lab.terminal.output import Output
from sagalab.lab.terminal.saga import draw_saga
from sagalab.lab.traces.folding import Folds
from sagalab.lab.traces.timeline import build_timeline

KEYS = [f"s-{n}" for n in range(200)]


def row(event, step=None, **more):
    empty = {"note": "", "facts": {}, "sent": [], "disputed": [], "data": {}, "message_id": ""}
    usual = {"position": 1, "time": 0, "verdict": "applied", "status": "pending", "source": "hall"}
    usual["routine"] = False
    return {"event": event, "operation_id": step and f"fair/f-1/{step}", **empty, **usual, **more}


def fan_out(state="succeeded", **unusual):
    """200 steps in one state. A keyword such as `s_7={...}` changes one of them."""
    hire = {"kind": "step", "name": "hire", "undo": "unhire", "state": state}
    calls = [{"key": key, **hire, **unusual.get(key.replace("-", "_"), {})} for key in KEYS]
    sent = [{"type": "hire", "to": "hall", "operation_id": f"fair/f-1/{key}"} for key in KEYS]
    unknown = [call["key"] for call in calls if call["state"] == "unknown"]
    answered = [key for key in KEYS if key not in unknown]
    replies = [row("hire.succeeded", key, facts={key: "succeeded"}) for key in answered]
    nothing_else = {
        "inbox": [],
        "never_read": [],
        "has_returned": False,
        "reason": "",
        "parent": None,
    }
    return {
        **not_started("f-1"),
        **{"type": "fair", "status": "pending", "unknown": unknown, "waiting_for": unknown},
        "steps": {key: {"command": "hire", "undo": "unhire", "harmless": False} for key in KEYS},
        "workflow": {"calls": calls, **nothing_else},
        "history": [row("fair.planned", sent=sent), *replies],
    }


@pytest.mark.parametrize(
    "unusual",
    [
        *({"state": state} for state in ("failed", "unknown", "disputed", "undo due", "succeeded")),
        *({"by_hand": True}, {"attempt": 2}, {"fence": "set"}),
    ],
)
def test_a_step_that_went_differently_is_not_folded(unusual):
    groups = grouped(fan_out("undone", s_77=unusual))
    assert [group.title for group in groups] == ["s-0 and 198 alike", "s-77"]
    assert hidden_keys(groups) == {*KEYS} - {"s-0", "s-77"}


def test_a_compensation_that_failed_once_is_not_folded():
    saga = fan_out("undone")
    saga["history"].append(row("unhire.failed", "s-5/undo", note="the door is locked"))
    shown = [record.event for record in records(saga, hidden_keys(grouped(saga)))]
    assert shown[1:] == ["hire.succeeded [s-0]", "hire.succeeded [s-5]", "unhire.failed [s-5]"]


@pytest.mark.parametrize("state", ["succeeded", "unknown"])
def test_a_fan_out_fits_a_terminal_and_names_every_unknown_step(state):
    saga, out = fan_out(state), Output(as_json=False)
    out.console = Console(file=io.StringIO(), width=80)
    draw_saga(out, saga, grouped(saga))
    shown = out.console.file.getvalue()
    assert len(shown.splitlines()) < 50 and max(map(len, shown.splitlines())) <= 80
    assert ({*KEYS} <= {*shown.replace(",", " ").split()}) == (state == "unknown")
    assert len(grouped(saga, unfolded=True)) == 200


def test_a_folded_trace_keeps_faults_and_stays_one_tree():
    def span(name, parent, step, **attributes):
        attributes["saga.operation_id"] = step and f"fair/f-1/{step}"
        return {"span_id": name, "parent_id": parent, "saga": "f-1", "attributes": attributes}

    spans = [span("start", None, None)]
    for key in KEYS:
        spans += [span(f"do {key}", "start", key), span(f"done {key}", f"do {key}", key)]
    spans += [span("fault", "do s-9", "s-9", **{"fault.do": "delay"})]
    spans += [span("pay", "done s-199", "fee")]
    trace = {"spans": spans}
    drawn = Folds(Family([Member(fan_out())]), "f-1", trace).trace(trace)
    assert {span["span_id"]: span["parent_id"] for span in drawn["spans"]} == {
        **{"start": None, "do s-0": "start", "done s-0": "do s-0"},
        **{"do s-9": "start", "done s-9": "do s-9", "fault": "do s-9"},
        **{"done s-199": "start", "pay": "done s-199"},
    }
    assert drawn["folds"] == ["s-0 and 198 alike (hire, succeeded)"]


def test_a_shared_compensation_is_told_and_resolved_by_its_step():
    saga = fan_out()
    saga["history"].append(row("unhire.succeeded", "s-3/undo", facts={"unhire": "confirmed"}))
    assert [*build_timeline(saga, None, {}).entries[-1].knew] == ["s-3"]
    saga["progress"] = {
        "s-4": {"outcome": "succeeded", "undo": "due", "fence": "none"},
        "s-5": {"outcome": "succeeded", "undo": "confirmed", "fence": "too late"},
    }
    saga |= {"due": ["unhire"], "disputes": ["unhire", "s-6"]}
    assert findings(saga) == ["s-6 succeeded", "s-6 failed", "s-4 confirmed", "s-5 confirmed"]


def test_long_lists_of_names_are_counted():
    assert named(KEYS) == "s-0, s-1, s-2 and 197 more"
    assert named(["unhire"] * 200 + ["operator"]) == "unhire (200), operator"
