"""Builds a saga's timeline: its messages, what the coordinator knew, and what really happened.

What the coordinator knew comes from its history. What really happened comes from the participants'
ledgers.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from ...shared.jetstream.rpc import NoAnswer
from ...shared.values import Json
from .timeline_entries import Entry, Gap, State, add_ledger_changes, find_gaps, step_of
from .trace import NotTraced, highlight, trace_of
from .view import LabView

COORDINATOR = "coordinator"


@dataclass
class Timeline:
    saga: Json
    trace: Json | None
    lanes: list[str]
    steps: list[str]
    entries: list[Entry]
    gaps: list[Gap]


_UNDELIVERED = {"drop": "dropped", "hold": "held", "delay": "delayed"}
# The mark and the remark for each way in which a participant meets a withdrawn compensation.
_UNDO_FENCES = {
    "fence undo": ("fenced", "its compensation will not run"),
    "fence both": ("fenced", "neither it nor its compensation will run"),
    "fence undo if it fails": (None, "its compensation is already under way"),
    "repeat undo fence": ("fenced", "the compensation is not run"),
}


async def load_timeline(view: LabView, saga_id: str, saga_type: str | None = None) -> Timeline:
    saga = await view.find(saga_id, saga_type)
    names = sorted({command["to"] for row in saga["history"] for command in row["sent"]})

    async def ledger_of(name: str) -> Json | None:
        with suppress(NoAnswer):
            prefix = f"{saga['type']}/{saga['id']}/"
            return dict(await view.ask_participant(name, "books", prefix=prefix))
        return None

    trace = None
    with suppress(NotTraced):
        trace = await trace_of(view, saga)
    ledgers = dict(zip(names, await asyncio.gather(*map(ledger_of, names)), strict=True))
    return build_timeline(saga, trace, ledgers)


def build_timeline(saga: Json, trace: Json | None, ledgers: dict[str, Json | None]) -> Timeline:
    """`ledgers` has None for a participant that is out of reach."""
    spans = trace["spans"] if trace else []
    commands = [command for row in saga["history"] for command in row["sent"]]
    owners = {step_of(command["operation_id"]): command["to"] for command in commands}
    entries = _from_history(saga, spans)
    entries += _from_trace(spans, {command["type"]: command["to"] for command in commands})
    for name, ledger in ledgers.items():
        if ledger is None:
            unread = State("out of reach", "unread")
            entries[0].truth |= {step: unread for step in owners if owners[step] == name}
        else:
            add_ledger_changes(entries, name, ledger)
    _connect(entries, spans)
    lanes = [*dict.fromkeys([*owners.values(), *(entry.lane for entry in entries)])]
    lanes = [lane for lane in lanes if lane != COORDINATOR]
    lanes.insert(min(1, len(lanes)), COORDINATOR)
    entries.sort(key=lambda entry: entry.time)
    # A harmless step leaves nothing in a ledger, so there is nothing to compare it with.
    effective = [step for step in owners if not saga["steps"].get(step, {}).get("harmless")]
    return Timeline(saga, trace, lanes, list(owners), entries, find_gaps(entries, effective))


def _from_history(saga: Json, spans: list[Json]) -> list[Entry]:
    """The coordinator's entries. They come from its history, so an untraced saga has them too."""
    by_record = {
        (a["messaging.message.id"], a.get("saga.position")): span
        for span in spans
        if "saga.verdict" in (a := span["attributes"])
    }
    entries, status, known = [], None, dict[str, State]()
    for row in saga["history"]:
        span, source = by_record.get((row["message_id"], row["position"])), row["source"] or ""
        is_deadline = source.startswith(f"{COORDINATOR}/")
        mark = row["verdict"] if row["verdict"] != "applied" else None
        if is_deadline and not mark:
            mark = "timeout" if row["event"] == "timeout" else "deadline"
        entry = Entry(span["start"] if span else row["time"], COORDINATOR, row["event"], mark)
        entry.span, entry.sender = span, None if is_deadline else source
        entry.operation = row["operation_id"]
        if row["status"] and row["status"] != status:
            entry.remark, status = f"now {row['status']}", row["status"]
        entry.knew = {s: k for s, k in _learned(row, saga["steps"]).items() if known.get(s) != k}
        known |= entry.knew
        entries.append(entry)
    return entries


def _learned(row: Json, steps: Json) -> dict[str, State]:
    learned = {}
    if not steps and row["operation_id"] and row["verdict"] in ("applied", "late"):
        # A saga of plain handlers keeps no outcomes, so all that can be shown is what it heard.
        learned[step_of(row["operation_id"])] = State(row["event"], "unread")
    for command in row["sent"]:
        if command["type"] != "inquire" and not command["operation_id"].endswith("/undo"):
            learned[step_of(command["operation_id"])] = State("unknown", "unknown")
    for name, step in steps.items():
        if outcome := row["facts"].get(name):
            learned[name] = State(outcome, "stands" if outcome == "succeeded" else "failed")
        if row["facts"].get(step["undo"]) == "confirmed":
            learned[name] = State(f"{step['undo']} confirmed", "undone")
        elif any(c["type"] == step["undo"] for c in _sent_for(row, name)):
            learned[name] = State(f"{step['undo']} due", "stands")
        if name in row["disputed"]:
            learned[name] = State("disputed", "disputed")
        elif step_of(row["operation_id"] or "") == name and step["undo"] in row["disputed"]:
            learned[name] = State(f"{step['undo']} disputed", "disputed")
    return learned


def _sent_for(row: Json, step: str) -> list[Json]:
    return [command for command in row["sent"] if step_of(command["operation_id"]) == step]


def _from_trace(spans: list[Json], receivers: dict[str, str]) -> list[Entry]:
    """The entries that only the trace has: participants' work, failed attempts and faults."""
    drawn = {
        s["attributes"].get("messaging.message.id")
        for s in spans
        if "messaging.operation.type" in s["attributes"]
    }
    entries = []
    for span in spans:
        about, mark = span["attributes"], highlight(span)
        lane = about.get("fault.process", span["service"])
        if span["service"] in ("client", "lab") and lane not in receivers.values():
            lane = COORDINATOR
        entry = Entry(span["start"], lane, about.get("saga.message", ""), mark, span=span)
        entry.operation = about.get("saga.operation_id")
        if "saga.verdict" in about:
            continue
        if (do := about.get("fault.do")) in _UNDELIVERED:
            if do != "drop" and about["messaging.message.id"] in drawn:
                # The fault is drawn together with the message that it delayed.
                continue
            # Draw the message once, even if several rules hold it.
            drawn.add(about["messaging.message.id"])
            entry.mark, entry.arrived, entry.sender = _UNDELIVERED[do], False, lane
            entry.remark = "" if do == "drop" else "not delivered yet"
            towards = receivers.get(entry.label) if lane == COORDINATOR else COORDINATOR
            entry.lane = towards or lane
        elif do == "duplicate":
            # The copies have entries of their own.
            continue
        elif do:
            entry.label = span["name"].removeprefix("fault ")
            entry.remark = about.get("fault.ended", "")
        elif "saga.call" in about:
            entry.label, entry.remark = f"{about['saga.call']} call", about["saga.outcome"]
        elif mark == "error":
            entry.remark = about["error.type"]
        else:
            entry.sender = COORDINATOR if entry.label in receivers else "client"
            _admitted(entry, about)
        entries.append(entry)
    return entries


def _admitted(entry: Entry, about: Json) -> None:
    admission, state = about.get("saga.admission", ""), about.get("saga.operation.state", "")
    if admission in _UNDO_FENCES:
        entry.mark, entry.remark = _UNDO_FENCES[admission]
    elif entry.mark == "fenced":
        entry.remark = "never received"
    elif entry.label == "inquire" and admission == "confirm":
        entry.remark = "answers: already undone"
    elif admission == "run":
        entry.remark = "" if about["saga.operation_id"].endswith("/undo") else state
    elif entry.label == "inquire":
        entry.remark = f"answers: {state}"
    elif state == "fenced":
        entry.mark, entry.remark = "fenced", "not run"
    elif admission == "rejected":
        entry.mark = admission
    else:
        entry.mark, entry.remark = "duplicate", "not run"


def _connect(entries: list[Entry], spans: list[Json]) -> None:
    by_span = {entry.span["span_id"]: entry for entry in entries if entry.span}
    waits = {
        span["attributes"]["messaging.message.id"]: span
        for span in spans
        if span["attributes"].get("fault.do") in ("delay", "hold")
    }
    asked = set()
    for entry in by_span.values():
        assert entry.span
        if entry.label == "inquire" and entry.arrived and entry.sender:
            inquiry = entry.span["parent_id"], entry.operation
            # A repeated inquiry gets the same answer, so only its parent span shows that it is a
            # duplicate.
            if inquiry in asked:
                entry.mark, entry.remark = "duplicate", ""
            asked.add(inquiry)
        cause = by_span.get(entry.span["parent_id"])
        if cause and cause.lane == entry.sender:
            entry.cause = cause
        if entry.arrived and (entry.sender or entry.mark in ("timeout", "deadline")):
            entry.wait = waits.get(entry.span["attributes"].get("messaging.message.id"))
