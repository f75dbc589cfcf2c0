"""Builds a saga's timeline: its messages, what the coordinator knew, and what really happened.

What the coordinator knew comes from its history. What really happened comes from the participants'
ledgers.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from ...coordinator.core.instance import BUSINESS_KEY
from ...coordinator.core.scheduled_runs import SCHEDULE_PREFIX
from ...coordinator.storage.queries.answers import HistoryEntry
from ...coordinator.workflows.business_keys import KEY_PREFIX
from ...services.runtime import queries as participant_queries
from ...services.runtime.books import Books, only
from ...shared.jetstream.rpc import NoAnswer
from ...shared.values import Json
from ...shared.wire.messages import action_id, is_undo_id, saga_address, saga_addressed, step_of
from ..histories.calls import (
    Group,
    calls_of,
    is_of_shown_round,
    kept_history,
    needs_keys,
    own_step,
    round_mark,
    step_of_row,
)
from ..histories.family import Family, load_family, parent_of
from ..reading.view import LabView, SagaDetails
from ..status.backlog import QUICK, Backlog, find_with_backlog
from .cut_off_calls import CUT_OFF
from .ledger_entries import add_ledger_changes
from .outages import outage_spans
from .spans import Trace, TracedSpan
from .timeline_entries import Gap, State, TimelineEntry, find_gaps
from .trace import NotTraced, deadline_mark, highlight, of_saga, trace_of

COORDINATOR = "coordinator"
_LONG_CALL_S = 0.25


@dataclass
class Timeline:
    saga: SagaDetails
    trace: Trace | None
    lanes: list[str]
    steps: list[str]
    entries: list[TimelineEntry]
    gaps: list[Gap]
    family: Family = field(default_factory=Family)
    # A workflow's calls, once they are folded.
    groups: list[Group] = field(default_factory=list)
    backlog: Backlog = field(default_factory=Backlog)


_UNDELIVERED = {"drop": "dropped", "hold": "held", "delay": "delayed"}
# The mark and the remark for each way in which a participant meets a withdrawn compensation.
_UNDO_FENCES = {
    "fence undo": ("fenced", "its compensation will not run"),
    "fence both": ("fenced", "neither it nor its compensation will run"),
    "fence undo if it fails": (None, "its compensation is already under way"),
    "repeat undo fence": ("fenced", "the compensation is not run"),
}
# The same for the other ways in which a command is not run.
_NOT_RUN: dict[str, tuple[str | None, str]] = {
    **dict.fromkeys(("repeat outcome", "say pending"), ("duplicate", "not run")),
    **dict.fromkeys(("already undoing", "confirm"), ("duplicate", "not run")),
    "wait for action": (None, "waits for the action"),
    "report mismatch": ("rejected", "other data"),
    "rejected": ("rejected", ""),
}


async def load_timeline(
    view: LabView, saga_id: str, saga_type: str | None = None, round: int | None = None
) -> Timeline:
    saga, backlog = await find_with_backlog(view, saga_id, saga_type, QUICK, round)
    family, trace = await load_family(view, saga), None
    with suppress(NotTraced):
        trace = await trace_of(view, saga, family)
    return replace(await timeline_of(view, saga, family, trace), backlog=backlog)


async def timeline_of(
    view: LabView, saga: SagaDetails, family: Family, trace: Trace | None
) -> Timeline:
    recipients = {command["to"] for row in saga["history"] for command in row["sent"]}
    names = sorted(name for name in recipients if not saga_addressed(name))

    async def ledger_of(name: str) -> Books | None:
        with suppress(NoAnswer):
            prefix = f"{saga['type']}/{saga['id']}/"
            has_carried = any(
                "@" in key and step["participant"] == name for key, step in saga["steps"].items()
            )
            mark = "" if has_carried else round_mark(saga)
            question = participant_queries.books(prefix=prefix, containing=mark)
            books = await view.ask_participant(name, question)
            return only(books, partial(is_of_shown_round, saga))
        return None

    ledgers = dict(zip(names, await asyncio.gather(*map(ledger_of, names)), strict=True))
    # The family's trace has each outage once, and only for the time of the member that it is under.
    struck = (
        outage_spans(view.firings(), saga, view.participants, trace["trace_id"]) if trace else ()
    )
    outages = [of_saga(span.as_json(), saga["id"]) for span in struck]
    return replace(build_timeline(saga, trace, ledgers, outages), family=family)


def build_timeline(
    saga: SagaDetails,
    trace: Trace | None,
    ledgers: dict[str, Books | None],
    outages: Sequence[TracedSpan] = (),
) -> Timeline:
    """`ledgers` has None for a participant that is out of reach."""
    everyones = trace["spans"] if trace else []
    commands = [command for row in saga["history"] for command in row["sent"]]
    owners = {
        step: _lane_of(saga, command["to"])
        for command in commands
        if (step := own_step(saga, command["operation_id"]))
    }
    # Of its relatives' spans only their mail is drawn.
    own = [span for span in everyones if span["saga"] == saga["id"]]
    spans = [*{span["span_id"]: span for span in (*outages, *own)}.values()]
    entries = _from_history(saga, spans)
    entries += _from_trace(spans, {c["type"]: _lane_of(saga, c["to"]) for c in commands})
    entries += _to_other_sagas(saga, everyones)
    for name, ledger in ledgers.items():
        if ledger is None:
            unread = State("out of reach", "unread")
            entries[0].truth |= {step: unread for step in owners if owners[step] == name}
        else:
            add_ledger_changes(
                entries, name, ledger, lambda operation: own_step(saga, operation) or ""
            )
    _connect(entries, spans)
    for entry in entries if needs_keys(saga) else ():
        entry.step = entry.step or own_step(saga, entry.operation)
    lanes = [*dict.fromkeys([*owners.values(), *(entry.lane for entry in entries)])]
    lanes += {entry.sender for entry in entries if entry.relative and entry.sender} - {*lanes}
    lanes = [lane for lane in lanes if lane != COORDINATOR]
    lanes.insert(min(1, len(lanes)), COORDINATOR)
    entries.sort(key=lambda entry: entry.time)
    # Neither a harmless step nor a notification must show in a ledger, and sagas keep none.
    steps = list(owners)
    if saga["workflow"]:
        steps = [call["key"] for call in calls_of(saga) if call["kind"] == "step"]
    harmless = {key for key, step in saga["steps"].items() if step["harmless"]}
    effective = [step for step in steps if step not in harmless]
    return Timeline(saga, trace, lanes, steps, entries, find_gaps(entries, effective))


def _lane_of(saga: SagaDetails, recipient: str) -> str:
    """All children of one type share a lane, and so do all business keys."""
    address, parent = saga_addressed(recipient), parent_of(saga)
    if not address:
        return recipient
    if parent and address == (parent["type"], parent["id"]):
        return f"parent {address[0]}"
    if address[1].startswith(SCHEDULE_PREFIX):
        return "schedule"
    return BUSINESS_KEY if address[1].startswith(KEY_PREFIX) else f"child {address[0]}"


def _other_sagas(saga: SagaDetails) -> dict[str, str]:
    """By the id of an action: the saga at its other end, as TYPE/ID."""
    others = {
        action_id(command["operation_id"]): command["to"]
        for row in saga["history"]
        for command in row["sent"]
        if saga_addressed(command["to"])
    }
    if parent := parent_of(saga):
        address = saga_address(parent["type"], parent["id"])
        others[f"{address}/{parent['key']}"] = address
    return others


def _to_other_sagas(saga: SagaDetails, spans: list[TracedSpan]) -> list[TimelineEntry]:
    """The arrivals of what it has sent to its parent, its children and its business keys."""
    others, entries = _other_sagas(saga), []
    for span in spans:
        about = span["attributes"]
        other = others.get(action_id(about.get("saga.operation_id", "")))
        if other and "saga.verdict" in about and not _is_handled_by(saga, span):
            entry = TimelineEntry(
                span["start"], _lane_of(saga, other), about["saga.message"], span=span
            )
            entry.mark, entry.sender, entry.relative = highlight(span), COORDINATOR, other
            entry.operation = about["saga.operation_id"]
            entries.append(entry)
    return entries


def _is_handled_by(saga: SagaDetails, span: TracedSpan) -> bool:
    return bool(span["attributes"].get("messaging.message.conversation_id") == saga["id"])


def _from_history(saga: SagaDetails, spans: list[TracedSpan]) -> list[TimelineEntry]:
    """The coordinator's entries. They come from its history, so an untraced saga has them too."""
    others, has_keys = _other_sagas(saga), needs_keys(saga)
    by_record = {
        (a["messaging.message.id"], a.get("saga.position")): span
        for span in spans
        if "saga.verdict" in (a := span["attributes"])
    }
    entries, status, known = [], None, dict[str, State]()
    for row in kept_history(saga):
        span, source = by_record.get((row["message_id"], row["position"])), row["source"] or ""
        other = others.get(action_id(row["operation_id"] or ""))
        is_deadline = source.startswith(f"{COORDINATOR}/") and not row["operation_id"]
        mark = row["verdict"] if row["verdict"] != "applied" else None
        if row["routine"]:
            mark = "routine"
        elif is_deadline and not mark:
            mark = deadline_mark(row["event"])
        entry = TimelineEntry(
            span["start"] if span else row["time"], COORDINATOR, row["event"], mark
        )
        entry.span, entry.sender = span, None if is_deadline else source
        entry.operation = row["operation_id"]
        entry.sent = {command["operation_id"] for command in row["sent"]}
        entry.step = step_of_row(saga, row) if has_keys else None
        if other:
            entry.sender, entry.relative = _lane_of(saga, other), other
        if row["status"] and row["status"] != status:
            entry.remark, status = f"now {row['status']}", row["status"]
        entry.knew = {s: k for s, k in _learned(saga, row).items() if known.get(s) != k}
        known |= entry.knew
        entries.append(entry)
    return entries


def _learned(saga: SagaDetails, row: HistoryEntry) -> dict[str, State]:
    steps, about, learned = saga["steps"], step_of_row(saga, row), {}
    is_plain = not (steps or saga["workflow"])
    if is_plain and row["operation_id"] and row["verdict"] in ("applied", "late"):
        # A saga of plain handlers keeps no outcomes, so all that can be shown is what it heard.
        learned[step_of(row["operation_id"])] = State(row["event"], "unread")
    sent = [(own_step(saga, command["operation_id"]), command) for command in row["sent"]]
    for name, command in sent:
        is_action = command["type"] != "inquire" and not is_undo_id(command["operation_id"])
        is_shown = is_of_shown_round(saga, command["operation_id"])
        if name and is_action and is_shown and not saga_addressed(command["to"]):
            learned[name] = State("unknown", "unknown")
    undoing = {name for name, c in sent if name in steps and c["type"] == steps[name]["undo"]}
    for name in steps.keys() & {about, *undoing, *row["facts"], *row["disputed"]}:
        undo = steps[name]["undo"]
        if outcome := row["facts"].get(name):
            learned[name] = State(outcome, "stands" if outcome == "succeeded" else "failed")
        # Steps can share a compensation's name, so the row must be about this one.
        if name == about and undo and row["facts"].get(undo) == "confirmed":
            learned[name] = State(f"{undo} confirmed", "undone")
        elif name in undoing:
            learned[name] = State(f"{undo} due", "due")
        if name in row["disputed"]:
            learned[name] = State("disputed", "disputed")
        elif name == about and row["operation_id"] and undo in row["disputed"]:
            learned[name] = State(f"{undo} disputed", "disputed")
    return learned


def _from_trace(spans: list[TracedSpan], receivers: dict[str, str]) -> list[TimelineEntry]:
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
        label = about.get("saga.message") or span["name"].removeprefix("process ")
        entry = TimelineEntry(span["start"], lane, label, mark, span=span)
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
            entry.label, entry.remark = f"{about['saga.call']} call", _outcome_of_call(span)
        elif mark == "error":
            entry.remark = about["error.type"]
        elif label.startswith("webhook "):
            entry.label, entry.remark = f"{label.partition(' ')[2]} webhook", "brought the outcome"
        elif "saga.admission" in about:
            entry.sender = COORDINATOR if entry.label in receivers else "client"
            _admitted(entry, about)
        entries.append(entry)
    return entries


def _outcome_of_call(span: TracedSpan) -> str:
    """Its row stands at its start, so a long call says when it ended."""
    outcome, seconds = span["attributes"]["saga.outcome"], span["end"] - span["start"]
    took = f"after {seconds:.1f} s" if seconds >= _LONG_CALL_S else ""
    return " ".join(filter(None, [outcome if outcome != CUT_OFF else "", took]))


def _admitted(entry: TimelineEntry, about: Json) -> None:
    admission, state = about.get("saga.admission", ""), about.get("saga.operation.state", "")
    if admission in _UNDO_FENCES:
        entry.mark, entry.remark = _UNDO_FENCES[admission]
    elif entry.mark == "fenced":
        entry.remark = "never sent" if admission == "fence call" else "never received"
    elif entry.label == "inquire" and admission == "confirm":
        entry.remark = "answers: already undone"
    elif admission == "run":
        entry.remark = "" if is_undo_id(about["saga.operation_id"]) else state
    elif entry.label == "inquire" and admission != "rejected":
        entry.remark = f"answers: {state}"
    elif state == "fenced" and admission != "rejected":
        entry.mark, entry.remark = "fenced", "not run"
    elif admission == "confirm" and state == "failed":
        entry.remark = "nothing to undo"
    else:
        entry.mark, entry.remark = _NOT_RUN.get(admission, (None, admission))


def _connect(entries: list[TimelineEntry], spans: list[TracedSpan]) -> None:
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
        cause = by_span.get(entry.span["parent_id"] or "")
        if cause and cause.lane == entry.sender:
            entry.cause = cause
        if entry.arrived and (entry.sender or entry.mark in ("timeout", "deadline")):
            entry.wait = waits.get(entry.span["attributes"].get("messaging.message.id"))
