"""One saga as a sequence of moments: who heard what, what was known, and what was true.

What was known comes from the coordinator's history, what was true from the participants' ledgers.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from ...shared.jetstream.rpc import NoAnswer
from ...shared.values import Json
from .moments import Gap, Moment, State, enter_ledger, find_gaps, step_of
from .trace import NotTraced, highlight, trace_of
from .view import LabView

COORDINATOR = "coordinator"


@dataclass
class Story:
    saga: Json
    trace: Json | None
    lanes: list[str]
    steps: list[str]
    moments: list[Moment]
    gaps: list[Gap]


_UNDELIVERED = {"drop": "dropped", "hold": "held", "delay": "delayed"}
# The mark and the remark for each way in which a participant meets a withdrawn compensation.
_UNDO_FENCES = {
    "fence undo": ("fenced", "its compensation will not run"),
    "fence both": ("fenced", "neither it nor its compensation will run"),
    "fence undo if it fails": (None, "its compensation is already under way"),
    "repeat undo fence": ("fenced", "the compensation is not run"),
}


async def load_story(view: LabView, saga_id: str, saga_type: str | None = None) -> Story:
    saga = await view.find(saga_id, saga_type)
    names = sorted({command["to"] for row in saga["history"] for command in row["sent"]})

    async def books_of(name: str) -> Json | None:
        with suppress(NoAnswer):
            prefix = f"{saga['type']}/{saga['id']}/"
            return dict(await view.ask_participant(name, "books", prefix=prefix))
        return None

    trace = None
    with suppress(NotTraced):
        trace = await trace_of(view, saga)
    books = dict(zip(names, await asyncio.gather(*map(books_of, names)), strict=True))
    return tell(saga, trace, books)


def tell(saga: Json, trace: Json | None, books: dict[str, Json | None]) -> Story:
    """`books` has None for a participant that is out of reach."""
    spans = trace["spans"] if trace else []
    commands = [command for row in saga["history"] for command in row["sent"]]
    owners = {step_of(command["operation_id"]): command["to"] for command in commands}
    moments = _heard(saga, spans)
    moments += _traced(spans, {command["type"]: command["to"] for command in commands})
    for name, its_books in books.items():
        if its_books is None:
            unread = State("out of reach", "unread")
            moments[0].truth |= {step: unread for step in owners if owners[step] == name}
        else:
            enter_ledger(moments, name, its_books)
    _connect(moments, spans)
    lanes = [*dict.fromkeys([*owners.values(), *(moment.lane for moment in moments)])]
    lanes.remove(COORDINATOR)
    lanes.insert(min(1, len(lanes)), COORDINATOR)
    moments.sort(key=lambda moment: moment.time)
    # A harmless step leaves nothing in a ledger, so there is nothing to differ from.
    effective = [step for step in owners if not saga["steps"].get(step, {}).get("harmless")]
    return Story(saga, trace, lanes, list(owners), moments, find_gaps(moments, effective))


def _heard(saga: Json, spans: list[Json]) -> list[Moment]:
    """From the history, so that a saga that was not traced has a story too."""
    by_record = {
        (a["messaging.message.id"], a.get("saga.position")): span
        for span in spans
        if "saga.verdict" in (a := span["attributes"])
    }
    moments, status, known = [], None, dict[str, State]()
    for row in saga["history"]:
        span, source = by_record.get((row["message_id"], row["position"])), row["source"] or ""
        is_deadline = source.startswith(f"{COORDINATOR}/")
        mark = row["verdict"] if row["verdict"] != "applied" else None
        if is_deadline and not mark:
            mark = "timeout" if row["event"] == "timeout" else "deadline"
        moment = Moment(span["start"] if span else row["time"], COORDINATOR, row["event"], mark)
        moment.span, moment.sender = span, None if is_deadline else source
        moment.operation = row["operation_id"]
        if row["status"] and row["status"] != status:
            moment.remark, status = f"now {row['status']}", row["status"]
        moment.knew = {s: k for s, k in _learned(row, saga["steps"]).items() if known.get(s) != k}
        known |= moment.knew
        moments.append(moment)
    return moments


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


def _traced(spans: list[Json], receivers: dict[str, str]) -> list[Moment]:
    """What only the trace knows: the participants' side, failed attempts and faults."""
    drawn = {
        s["attributes"].get("messaging.message.id")
        for s in spans
        if "messaging.operation.type" in s["attributes"]
    }
    moments = []
    for span in spans:
        about, mark = span["attributes"], highlight(span)
        lane = about.get("fault.process", span["service"])
        if span["service"] in ("client", "lab") and lane not in receivers.values():
            lane = COORDINATOR
        moment = Moment(span["start"], lane, about.get("saga.message", ""), mark, span=span)
        moment.operation = about.get("saga.operation_id")
        if "saga.verdict" in about:
            continue
        if (do := about.get("fault.do")) in _UNDELIVERED:
            if do != "drop" and about["messaging.message.id"] in drawn:
                continue  # It is drawn with the message that it kept back.
            drawn.add(about["messaging.message.id"])  # Once, however many rules keep it.
            moment.mark, moment.arrived, moment.sender = _UNDELIVERED[do], False, lane
            moment.remark = "" if do == "drop" else "not delivered yet"
            towards = receivers.get(moment.label) if lane == COORDINATOR else COORDINATOR
            moment.lane = towards or lane
        elif do == "duplicate":
            continue  # Its copies show.
        elif do:
            moment.label = span["name"].removeprefix("fault ")
            moment.remark = about.get("fault.ended", "")
        elif "saga.call" in about:
            moment.label, moment.remark = f"{about['saga.call']} call", about["saga.outcome"]
        elif mark == "error":
            moment.remark = about["error.type"]
        else:
            moment.sender = COORDINATOR if moment.label in receivers else "client"
            _admitted(moment, about)
        moments.append(moment)
    return moments


def _admitted(moment: Moment, about: Json) -> None:
    admission, state = about.get("saga.admission", ""), about.get("saga.operation.state", "")
    if admission in _UNDO_FENCES:
        moment.mark, moment.remark = _UNDO_FENCES[admission]
    elif moment.mark == "fenced":
        moment.remark = "never received"
    elif moment.label == "inquire" and admission == "confirm":
        moment.remark = "answers: already undone"
    elif admission == "run":
        moment.remark = "" if about["saga.operation_id"].endswith("/undo") else state
    elif moment.label == "inquire":
        moment.remark = f"answers: {state}"
    elif state == "fenced":
        moment.mark, moment.remark = "fenced", "not run"
    elif admission == "rejected":
        moment.mark = admission
    else:
        moment.mark, moment.remark = "duplicate", "not run"


def _connect(moments: list[Moment], spans: list[Json]) -> None:
    by_span = {moment.span["span_id"]: moment for moment in moments if moment.span}
    waits = {
        span["attributes"]["messaging.message.id"]: span
        for span in spans
        if span["attributes"].get("fault.do") in ("delay", "hold")
    }
    asked = set()
    for moment in by_span.values():
        assert moment.span
        if moment.label == "inquire" and moment.arrived and moment.sender:
            inquiry = moment.span["parent_id"], moment.operation
            if inquiry in asked:  # Its answer is the same either way, so only its cause tells.
                moment.mark, moment.remark = "duplicate", ""
            asked.add(inquiry)
        cause = by_span.get(moment.span["parent_id"])
        if cause and cause.lane == moment.sender:
            moment.cause = cause
        if moment.arrived and (moment.sender or moment.mark in ("timeout", "deadline")):
            moment.wait = waits.get(moment.span["attributes"].get("messaging.message.id"))
