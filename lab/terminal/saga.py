"""Draws one saga in the terminal, for `show`."""

from typing import Any

from ...coordinator.steps.moves import Fence
from ...coordinator.storage.queries.answers import ParkedOn, WorkflowReport
from ...shared.values import format_amount
from ..histories.calls import (
    Group,
    as_text,
    attested,
    began_at,
    calls_of,
    deadline_name,
    findings,
    hidden_keys,
    is_finished_round,
    is_pruned,
    kept_history,
    kept_in_words,
    named,
    needs_keys,
    reason_of,
    request_of,
    troubles,
)
from ..histories.family import parent_of
from ..reading.clock import lab_time
from ..reading.view import SagaDetails
from ..status.backlog import Backlog, stall_in_words
from ..traces.repeats import history_rows
from ..wording import counted, saga_name
from .output import Output, flags_of, span_of, table, text, word


def draw_saga(
    out: Output,
    saga: SagaDetails,
    groups: list[Group],
    backlog: Backlog | None = None,
    *,
    unfolded: bool = False,
) -> None:
    backlog = backlog or Backlog()
    at_risk = f", {format_amount(saga['at_risk_cents'])} at risk" if saga["at_risk_cents"] else ""
    flags = (" ", flags_of(saga)) if flags_of(saga) else ()
    out.say(text(saga_name(saga), "bold"), " is ", word(saga["status"]), *flags, at_risk)
    if saga["round"] > 1:
        stored = f"rounds {saga['first_round']:,} to {saga['round']:,}"
        others = f"--round shows any of {stored}" if saga["first_round"] < saga["round"] else ""
        pruned = "the earlier ones are pruned" if saga["first_round"] > 1 else ""
        which = f"{saga['shown_round']:,}{', which is finished' if is_finished_round(saga) else ''}"
        out.say(
            text("Round: ", "bold"),
            which,
            text(f" ({'; '.join(filter(None, [others, pruned]))})", "dim"),
        )
    if saga["kept"]:
        label = "Left standing" if saga["status"] == "terminated" else "Kept"
        out.say(text(f"{label}: ", "bold"), kept_in_words(saga))
    if labels := saga["labels"]:
        out.say(text("Labels: ", "bold"), ", ".join(map("=".join, labels.items())))
    if parent := parent_of(saga):
        whose = f"{saga_name(parent)}, whose step {parent['key']} started it"
        out.say(text("Parent: ", "bold"), whose)
    if parked := saga["parked"]:
        _draw_parked(out, saga, parked)
    _draw_backlog(out, backlog)
    if is_pruned(saga):
        out.say("It was pruned: its state, its history and its spans are deleted.")
    if saga["workflow"]:
        _draw_workflow(out, saga, saga["workflow"], groups)
    else:
        _draw_facts(out, saga)

    if not is_finished_round(saga):
        out.say()
        waits = [*(f"the stall of {name} to be mended" for name in backlog.stalls), *_waits(saga)]
        out.say(text("Waiting for: ", "bold"), "; ".join(waits) or "nothing")
    for deadline in saga["deadlines"]:
        when = f"is due in {span_of(deadline['due'] - lab_time())}"
        if parked and parked["kind"] != "function":
            when = "waits while it is parked"
        elif saga["type"] in backlog.stalls and deadline["due"] < lab_time():
            when = "is overdue, and waits behind the stall"
        elif deadline["fired"]:
            when = "has fired"
        out.say(f"{deadline_name(deadline['name'])} {when}.")
    if kept_history(saga):
        _draw_history(out, saga, hidden_keys(groups), unfolded)


def _draw_backlog(out: Output, backlog: Backlog) -> None:
    if backlog.stalls or backlog.remarks():
        out.say()
    for saga_type, stall in backlog.stalls.items():
        lasted = span_of(lab_time() - stall["since_us"] / 1e6)
        out.say(
            f"BEHIND A STALL: {stall_in_words(saga_type, stall)}, for {lasted}.", style="bold red"
        )
        out.say(f"  {stall['error']}")
        out.say(text("To mend it: ", "bold"), stall.get("mend", "see `sagalab status`"))
    for remark in backlog.remarks():
        out.say(remark, style="yellow")


def _draw_facts(out: Output, saga: SagaDetails) -> None:
    known = [
        (fact["fact"], fact["value"], f"{fact['event']}{_at(fact['position'])}", fact["note"])
        for fact in saga["known"]
    ]
    known += [(step, text("unknown", "yellow"), "no evidence yet", "") for step in saga["unknown"]]
    if known:
        out.say()
        out.show(table(("fact", "is", "established by", ""), known))


def _draw_workflow(
    out: Output, saga: SagaDetails, workflow: WorkflowReport, groups: list[Group]
) -> None:
    rows = []
    for group in groups:
        record = group.record if len(group.calls) == 1 else None
        by = f"{record['event']}{_at(record['position'])}" if record else ""
        evidence = ", ".join(filter(None, [by, group.remark]))
        style = word(group.calls[0]["state"]).style
        rows.append((group.title, group.action, text(group.state, str(style)), evidence))
    if rows:
        out.say()
        out.show(table(("key", "call", "is", "established by"), rows, compact=True))
    lines = [("Request", as_text(request))] if (request := request_of(saga)) else []
    for group in groups:
        first, others = group.calls[0], len(group.calls) - 1
        more = f" (--all names the other {others:,})" if others else ""
        for child in first.get("children", ()):
            lines.append(("Child", f"{first['key']} is {saga_name(child)}{more}"))
    if workflow["never_read"]:
        lines.append(("Never read", named(message["type"] for message in workflow["never_read"])))
    elif workflow["inbox"]:
        lines.append(("Inbox", named(message["type"] for message in workflow["inbox"])))
    if workflow["has_returned"]:
        is_void = saga["status"] not in ("pending", "completed")
        label = "Had returned" if is_void else "Result"
        lines.append((label, as_text(workflow["result"])))
    if reason := reason_of(saga):
        lines.append(("Reason", reason))
    if lines:
        out.say()
    for label, words in lines:
        out.say(text(f"{label}: ", "bold"), words)


def _waits(saga: SagaDetails) -> list[str]:
    calls, parked = calls_of(saga), saga["parked"]
    children = {call["key"] for call in calls if call["kind"] == "child"}
    waits = []
    if parked:
        waits.append(
            f"its {'function' if parked['kind'] == 'function' else 'handler'} to be mended"
        )
    if needs_keys(saga):
        confirmable = [one.split()[0] for one in findings(saga) if one.endswith(" confirmed")]
        open_waits = [call for call in calls if call["state"] == "waiting"]
        lists = {
            "the outcome of": [key for key in saga["unknown"] if key not in children],
            "the child": [key for key in saga["unknown"] if key in children],
            "confirmation of the compensation": [key for key in confirmable if key != "skipped"],
            "another attempt at": [
                call["key"]
                for call in calls
                if call["state"] == "failed" and call["key"] in saga["waiting_for"]
            ],
            "a message for": [call["key"] for call in open_waits if call["kind"] == "receive"],
            "the timer": [call["key"] for call in open_waits if call["kind"] == "sleep"],
        }
        waits += [f"{what} {named(keys)}" for what, keys in lists.items() if keys]
        if parent_of(saga) and "parent" in saga["waiting_for"]:
            waits.append("its parent to complete or cancel")
    else:
        waits += [f"the outcome of {step}" for step in saga["unknown"]]
        waits += [f"confirmation of {undo}" for undo in saga["due"]]
    waits += [
        f"{step}, whose participant reports: {error}" for step, error in troubles(saga).items()
    ]
    waits += [f"its participant to confirm the ruling on {step}" for step in attested(saga)]
    waits += [f"an operator to resolve the dispute about {step}" for step in saga["disputes"]]
    if calls:
        fences = [f"fence of {call['key']}" for call in calls if call.get("fence") == Fence.ASKED]
    else:
        fences = [fact["fact"] for fact in saga["known"] if fact["value"] == Fence.ASKED]
    waits += [f"the participant to set the {fence}" for fence in fences]
    if saga["skipped"]:
        waits.append("an operator to look at the skipped record (resolve --step skipped)")
    return waits or saga["waiting_for"]


def _draw_history(out: Output, saga: SagaDetails, hidden: set[str], unfolded: bool) -> None:
    began, folded = began_at(saga), history_rows(saga, hidden, unfolded)
    rows: list[tuple[Any, ...]] = [
        (
            row["position"] or "live",
            text(f"{row['time'] - began:.3f}", "dim"),
            f"{event} and {repeats:,} more like it" if repeats else event,
            word("routine" if row["routine"] else row["verdict"]),
            word(row["status"]),
            sent,
            row["note"],
        )
        for (row, event, sent), repeats, _ in folded.shown
    ]
    columns: tuple[str, ...] = ("position", "s", "event", "verdict", "status after", "sent", "")
    if saga["workflow"]:
        # Keys make the rows longer, so the note goes with what was sent.
        columns = ("at", "s", "event", "verdict", "status", "sent, and note")
        rows = [(*row[:5], "; ".join(filter(None, row[5:]))) for row in rows]
    out.say()
    out.show(table(columns, rows, compact=bool(saga["workflow"])))
    if hidden:
        left_out = counted(len(saga["history"]) - folded.total, "record")
        said = f"Folded: {len(hidden):,} steps that went alike, with {left_out}."
        out.say(f"{said} --all shows them.", style="dim")
    if folded.left_out:
        said = f"Left out: {counted(folded.left_out, 'record')} that decided nothing."
        out.say(f"{said} --all shows them.", style="dim")


def _draw_parked(out: Output, saga: SagaDetails, parked: ParkedOn) -> None:
    saga_id = saga["id"]
    since = f"for {span_of(lab_time() - parked['since'])}. Attempts: {parked['attempts']:,}."
    if parked["kind"] == "function":
        heading = f"Its function is PARKED, {since}"
        mend = "restart with the function fixed"
        if saga["workflow"] and saga["workflow"]["can_be_cancelled"]:
            mend += f", or undo it: sagalab cancel {saga_id}"
    else:
        record = f"{parked['event']}{_at(parked['position'])}"
        heading = f"PARKED on {record}, {since} Records waiting: {parked['records']:,}."
        mend = f"restart with the handler fixed, or: sagalab unpark {saga_id} --skip --reason TEXT"
    out.say()
    out.say(heading, style="bold red")
    for line in (parked["traceback"] or parked["error"]).splitlines():
        out.say(f"  {line}")
    if parked["kind"] == "function":
        out.say("Replies, deadlines, cancel, resolve and retry are still handled.")
    out.say(text("To mend it: ", "bold"), mend)


def _at(position: int | None) -> str:
    return f" at {position}" if position else " (live)"
