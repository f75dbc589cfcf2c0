"""A saga's steps and other calls as commands and pages tell them, with alike steps folded."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from itertools import takewhile
from typing import NamedTuple

from ...coordinator import Cancel, Terminate
from ...coordinator.core.definition import STEP_TIMEOUT_PREFIX, TIMER_PREFIX
from ...coordinator.storage.queries.answers import CallReport, HistoryEntry, ParkedOn
from ...shared.values import Json
from ...shared.wire.messages import OperationId, is_undo_id, step_in_round
from ..reading.view import SagaDetails

# Fewer alike steps than this are quicker to read than to unfold.
FOLD_MIN = 5
_NAMED_MAX = 3
_NEVER = 1e12
_JSON_LENGTH_MAX = 400
# A call in any other state needs attention, or is still to be decided.
_FOLDABLE_STATES = (
    *("succeeded", "kept", "undone", "claimed", "released"),
    *("delivered", "elapsed", "received", "read"),
)
_STOPPED_BY = {Cancel.message_type: "cancelled", Terminate.message_type: "terminated"}
_KINDS = {"correlate": "business key", "sleep": "timer", "step": ""}


class Group(NamedTuple):
    """Calls that went alike. Unless the group is folded, each of its keys must be named."""

    calls: list[CallReport]
    is_folded: bool
    # The last record that changed the first of the calls.
    record: HistoryEntry | None
    # What that record says about the call.
    note: str = ""

    @property
    def keys(self) -> list[str]:
        return [call["key"] for call in self.calls]

    @property
    def title(self) -> str:
        keys = self.keys
        return f"{keys[0]} and {len(keys) - 1:,} alike" if self.is_folded else ", ".join(keys)

    @property
    def action(self) -> str:
        call = self.calls[0]
        if call["kind"] == "child":
            return call["name"].replace(".", " ", 1)
        name = "" if call["kind"] == "correlate" else call["name"]
        return f"{_KINDS.get(call['kind'], call['kind'])} {name}".strip()

    @property
    def state(self) -> str:
        call = self.calls[0]
        if call["kind"] == "step" and call["state"] == "undo due":
            return f"{call['undo']} due"
        return call["state"]

    @property
    def remark(self) -> str:
        call, record, is_single = self.calls[0], self.record, len(self.calls) == 1
        fields = call.get("business_key", {}).get("fields", {})
        remarks = [
            *(f"{name}={value}" for name, value in fields.items() if is_single),
            as_text(call["answer"]) if call.get("answer") and is_single else "",
            f"replied {as_text(call['reply'])}" if "reply" in call and is_single else "",
            f"attempt {call['attempt']}" if call.get("attempt", 1) > 1 else "",
            "late" if record and record["verdict"] == "late" else "",
            "by hand" if call.get("by_hand") else "",
            f"fence {call['fence']}" if call.get("fence") else "",
            self.note,
        ]
        return ", ".join(filter(None, remarks))


def calls_of(saga: SagaDetails) -> list[CallReport]:
    return saga["workflow"]["calls"] if saga["workflow"] else []


def is_pruned(saga: SagaDetails) -> bool:
    """A prune empties the saga's last row, and deletes the others. Later records add new rows."""
    first = saga["history"][:1]
    is_emptied = any(row["note"] == "pruned" and row["source"] is None for row in first)
    return is_emptied and saga["workflow"] is None  # One that still has calls lost only old rounds.


def is_finished_round(saga: SagaDetails) -> bool:
    return saga["shown_round"] < saga["round"]


def period_of(saga: SagaDetails) -> tuple[float, float]:
    """When the round that is shown began and ended. Before the first and after the last is none."""
    history = saga["history"]
    since = history[0]["committed"] if saga["shown_round"] > 1 else 0
    return since, history[-1]["committed"] if is_finished_round(saga) else _NEVER


def round_mark(saga: SagaDetails) -> str:
    """What each operation id of the round that is shown has in it. Some others have it too."""
    return step_in_round("", saga["shown_round"])


def is_of_shown_round(saga: SagaDetails, operation_id: str) -> bool:
    """A step that it has carried along from an earlier round counts too."""
    is_its = OperationId.parse(operation_id).round == saga["shown_round"]
    return is_its or own_step(saga, operation_id) in saga["steps"]


def kept_history(saga: SagaDetails) -> list[HistoryEntry]:
    """Without the row that a prune has emptied, which no longer tells what happened."""
    return saga["history"][is_pruned(saga) :]


def began_at(saga: SagaDetails) -> float:
    """The moment from which the times in its history count."""
    return saga["started"] if is_pruned(saga) else saga["history"][0]["time"]


def request_of(saga: SagaDetails) -> Json:
    """The data of the message that started it, or its round. Empty if there is none."""
    if saga["shown_round"] > 1:
        return dict((saga["state"] or {}).get("request") or {})
    applied = (row["data"] for row in saga["history"] if row["verdict"] == "applied")
    data = next(applied, None) if saga["state"] is not None else None
    return data if isinstance(data, dict) else {}


def reason_of(saga: SagaDetails) -> str | None:
    """Why a workflow is stopping. If someone asked for that, this also says who."""
    reason = saga["workflow"]["reason"] if saga["workflow"] else None
    for row in reversed(saga["history"]):
        if (done := _STOPPED_BY.get(row["event"])) and row["verdict"] == "applied" and row["data"]:
            given, who = row["data"].get("reason"), row["data"].get("by") or "the application"
            if reason == (given or "cancel"):
                return f"{done} by {who}" + (f": {given}" if given else ", with no reason given")
    return reason


def settling_row(saga: SagaDetails) -> HistoryEntry | None:
    """The row that gave a settled saga its status. None if that was pruned."""
    rows = takewhile(lambda row: row["status"] == saga["status"], reversed(saga["history"]))
    return None if is_pruned(saga) else next(reversed([*rows]), None)


def own_step(saga: SagaDetails, operation_id: str | None) -> str | None:
    """The step's key, followed by its round if that is not the one shown, as in "bill@r1".

    None also for an operation of another saga, such as the parent's step that started it.
    """
    if not (operation_id or "").startswith(f"{saga['type']}/{saga['id']}/"):
        return None
    made = OperationId.parse(operation_id)
    return made.key if made.round == saga["shown_round"] else f"{made.key}@r{made.round}"


def key_named(saga: SagaDetails, name: str) -> str:
    """An operator may name a step of this round as its operation ids do."""
    return name.removesuffix(round_mark(saga))


def key_of_deadline(name: str) -> str | None:
    return name.partition(".")[2] if name.startswith((STEP_TIMEOUT_PREFIX, TIMER_PREFIX)) else None


def step_of_row(saga: SagaDetails, row: HistoryEntry) -> str | None:
    """The step or wait that a row of the history is about."""
    if saga["shown_round"] > 1 and row is saga["history"][0]:  # It ended the round before.
        return own_step(saga, row["operation_id"])
    if row["event"] == "resolve" and isinstance(row["data"], dict):
        named = row["data"].get("step")
        named = key_named(saga, str(named))
        steps = [key for key, step in saga["steps"].items() if named in (key, step["undo"])]
        return steps[0] if len(steps) == 1 else None
    if not saga["workflow"]:
        return own_step(saga, row["operation_id"])
    received = (key for key, fact in row["facts"].items() if fact == "received")
    return (
        next(received, None) or own_step(saga, row["operation_id"]) or key_of_deadline(row["event"])
    )


def needs_keys(saga: SagaDetails) -> bool:
    """Whether a message's type is not enough to tell which step it is about."""
    commands = [step["command"] for step in saga["steps"].values()]
    return bool(saga["workflow"]) or len(set(commands)) < len(commands)


def grouped(
    saga: SagaDetails, *, apart: Collection[str] = (), unfolded: bool = False
) -> list[Group]:
    """The workflow's calls, in their order. The keys in `apart` are not folded in any case."""
    rows = defaultdict(list)
    for row in saga["history"]:
        rows[step_of_row(saga, row)].append(row)
    alike: dict[object, list[Group]] = defaultdict(list)
    singles = []
    for call in calls_of(saga):
        its = rows[call["key"]]
        changes = [row for row in its if row["verdict"] in ("applied", "late", "conflict")]
        is_plain = (
            call["state"] in _FOLDABLE_STATES
            and call["key"] not in apart
            and not (call.get("by_hand") or call.get("fence") or call.get("attempt", 1) > 1)
            and not any(_is_peculiar(saga, row) for row in its)
        )
        record = changes[-1] if changes else None
        single = Group([call], False, record, _note_on_call(saga, record) if record else "")
        story = frozenset((row["verdict"], _kind_of(row["event"])) for row in changes)
        # What is peculiar to a call is left out of a fold, but not out of a list of keys.
        likeness = (is_plain, single.action, single.state, story if is_plain else single.remark)
        alike[likeness].append(single)
        singles.append((single, is_plain, alike[likeness]))
    groups = []
    for single, is_plain, same in singles:
        if unfolded or len(same) < FOLD_MIN:
            groups.append(single)
        elif single is same[0]:
            groups.append(
                Group([one.calls[0] for one in same], is_plain, single.record, single.note)
            )
    return groups


def _note_on_call(saga: SagaDetails, row: HistoryEntry) -> str:
    """A record also gets the note of what the function did next, which is no fault of the call."""
    is_reason = saga["workflow"] and row["note"] == saga["workflow"]["reason"]
    is_own_reason = row["event"].endswith(".failed") or row["event"] == "resolve"
    if row["facts"].get("function") == "parked" or (is_reason and not is_own_reason):
        return ""
    return row["note"]


def _is_peculiar(saga: SagaDetails, row: HistoryEntry) -> bool:
    is_noted = _note_on_call(saga, row) or row["verdict"] in ("rejected", "conflict")
    return bool(is_noted) and not row["routine"]


def _kind_of(event: str) -> str:
    return event.partition(".")[0] if key_of_deadline(event) else event


def hidden_keys(groups: Iterable[Group]) -> set[str]:
    """The first call of each fold stands for the others, which drawings leave out."""
    return {key for group in groups if group.is_folded for key in group.keys[1:]}


class RecordInWords(NamedTuple):
    """A row of the history, in words."""

    row: HistoryEntry
    event: str
    sent: str


def records(saga: SagaDetails, hidden: Collection[str] = ()) -> list[RecordInWords]:
    """The history, without the rows that concern only hidden steps."""
    has_keys, status, found = needs_keys(saga), None, []
    for row in kept_history(saga):
        step, sent = step_of_row(saga, row), defaultdict(list)
        for command in row["sent"]:
            sent[command["type"]].append(own_step(saga, command["operation_id"]))
        sends_shown = any(key not in hidden for keys in sent.values() for key in keys)
        if step not in hidden or sends_shown or row["status"] != status:
            is_named = has_keys and step and not key_of_deadline(row["event"])
            words = [
                f"{kind} [{named(keys)}]" if has_keys and all(keys) else named([kind] * len(keys))
                for kind, keys in sent.items()
            ]
            event = f"{row['event']} [{step}]" if is_named else row["event"]
            if row["event"] in (*_STOPPED_BY, "retry") and isinstance(row["data"], dict):
                event += f" by {row['data']['by']}" if row["data"].get("by") else ""
            found.append(RecordInWords(row, event, ", ".join(words)))
        status = row["status"]
    return found


def named(names: Iterable[object], most: int = _NAMED_MAX) -> str:
    """A list that fits a line: repeats are counted, and so are the names past the first few."""
    counts = list(Counter(names).items())
    shown = counts if len(counts) <= most + 1 else counts[:most]
    words = ", ".join(f"{name} ({count:,})" if count > 1 else str(name) for name, count in shown)
    more = sum(count for _, count in counts[len(shown) :])
    return f"{words} and {more:,} more" if more else words


def kept_in_words(saga: SagaDetails) -> str:
    """The latest steps that stand for good. Its list begins with a count if it is cut short."""
    first, *others = saga["kept"]
    if not first.startswith("+"):
        return ", ".join(saga["kept"])
    return f"{int(first.split()[0]):,} earlier steps, then {', '.join(others)}"


def as_text(value: object, most: int | None = _JSON_LENGTH_MAX) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if most is None or len(text) <= most else f"{text[:most]}…"


def troubles(saga: SagaDetails) -> dict[str, str]:
    """By unknown step or due compensation: why its participant's latest answer did not end it."""
    latest = {}
    for row in saga["history"]:
        step = own_step(saga, row["operation_id"])
        if step in saga["steps"] and is_undo_id(row["operation_id"] or ""):
            if row["event"].endswith((".pending", ".failed")):
                latest[saga["steps"][step]["undo"]] = row["note"]
        elif row["event"].endswith(".pending"):
            latest[step] = row["note"]
    return {name: note for name in (*saga["unknown"], *saga["due"]) if (note := latest.get(name))}


def attested(saga: SagaDetails) -> list[str]:
    """The steps whose outcome only an operator has given."""
    return [key for key, step in saga["progress"].items() if step["attested"]]


def findings(saga: SagaDetails) -> list[str]:
    """What an operator can record now, each as "STEP OUTCOME".

    A compensation goes by its own name where that is unambiguous, and otherwise by its step's key.
    """
    steps, progress = saga["steps"], saga["progress"]
    undos = Counter(step["undo"] for step in steps.values())
    # Children and business keys answer by themselves.
    sagas = {call["key"] for call in calls_of(saga) if call["kind"] in ("child", "correlate")}
    ruled = [key for key in saga["unknown"] if key not in sagas]
    ruled += [key for key in saga["disputes"] if key in steps or key not in undos]
    open_undos = dict.fromkeys((*saga["due"], *saga["disputes"]))
    confirmed = [name for name in open_undos if undos[name] == 1]
    confirmed += [name for name in saga["due"] if not undos[name]]
    confirmed = [name for name in confirmed if name not in ruled]
    for key, step in steps.items():
        stands = progress.get(key)
        is_open = stands and (stands["undo"] == "due" or stands["fence"] == "too late")
        if is_open and undos[step["undo"]] > 1:
            confirmed.append(key)
    confirmed += ["skipped"] if saga["skipped"] else []
    rulings = [f"{key} {outcome}" for key in ruled for outcome in ("succeeded", "failed")]
    # Past the point of no return, a refused step or child can be done by hand.
    refused = (key for key, stands in progress.items() if stands["outcome"] == "failed")
    rulings += [f"{key} succeeded" for key in refused if key in saga["waiting_for"]]
    return [*rulings, *(f"{name} confirmed" for name in confirmed)]


def deadline_name(name: str) -> str:
    key = key_of_deadline(name)
    if key is None:
        return f"Deadline {name}"
    return f"The timer of {key}" if name.startswith(TIMER_PREFIX) else f"The timeout of {key}"


def where_parked(parked: ParkedOn) -> str:
    place = "in its function" if parked["kind"] == "function" else f"on {parked['event']}"
    return f"{place}: {parked['error']}"
