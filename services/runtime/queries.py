"""Queries on a participant's store, which run directly or through its process and return JSON."""

from collections.abc import Callable
from typing import Any

from ...shared.errors import SagalabError, suggest
from ...shared.settings import Settings
from ..api.ledger import LedgerView
from ..api.participant import Participant
from ..protocol.undo_fence import undo_state
from ..storage import open_reader
from ..storage.base import Reader

_PROBLEMS_SHOWN = 20


def books(
    participant: Participant, settings: Settings, reader: Reader, *, prefix: str = ""
) -> dict[str, Any]:
    """What the audit needs, which the wire format calls a participant's "books".

    These are the operations whose ids start with `prefix`, their effects (None if the participant
    has no ledger), and any broken invariants.
    """
    operations = reader.operations(prefix)
    view = LedgerView(reader.tx, settings, [record.id for record in operations] if prefix else None)
    effects = None
    if participant.list_effects:
        listed = participant.list_effects(view)
        effects = [effect for effect in listed if effect.operation_id.startswith(prefix)]
    broken = [] if prefix else [text for check in participant.invariants for text in check(view)]
    for kind in sorted({effect.kind for effect in effects or ()} - participant.operations.keys()):
        hint = suggest(kind, participant.operations)
        broken.append(f"its ledger has the kind {kind!r}, which is none of its commands; {hint}")
    return {
        "effects": effects,
        "undoes": {op.undo: op.name for op in participant.operations.values() if op.undo},
        "operations": {
            r.id: (r.name, r.action, undo_state(r), r.decided_us and r.decided_us / 1e6)
            for r in operations
        },
        "broken": broken,
        "publishes": bool(participant.events),
    }


def narrowed(whole: dict[str, Any], *, prefix: str = "") -> dict[str, Any]:
    """What `books` would have answered for this prefix."""
    effects = whole["effects"] and [e for e in whole["effects"] if e[0].startswith(prefix)]
    operations = {id: record for id, record in whole["operations"].items() if id.startswith(prefix)}
    broken = [] if prefix else whole["broken"]
    return whole | {"effects": effects, "operations": operations, "broken": broken}


def spans(
    participant: Participant, settings: Settings, reader: Reader, *, id: str
) -> list[dict[str, Any]]:
    return [span.as_json() for span in reader.spans(id)]


def activity(participant: Participant, settings: Settings, reader: Reader) -> dict[str, Any]:
    decided_us = reader.last_decided_us()
    return {
        "last_reply": decided_us and decided_us / 1e6,
        "complaints": [
            {"time": time_us / 1e6, "saga": saga, "message": message, "reason": reason}
            for time_us, saga, message, reason in reader.message_problems(_PROBLEMS_SHOWN)
        ],
    }


def published(participant: Participant, settings: Settings, reader: Reader) -> dict[str, Any]:
    """For the audit: each copy of a domain event, as an `EventCopy`."""
    return {"unsent": reader.unsent_events(), "sent": reader.sent_events()}


QUERIES: dict[str, Callable[..., Any]] = {
    query.__name__: query for query in (books, spans, activity, published)
}


def run(participant: Participant, settings: Settings, query: str, arguments: dict[str, Any]) -> Any:
    if query not in QUERIES:
        raise SagalabError(f"{participant.name} does not know the question {query!r}")
    with open_reader(participant, settings) as reader:
        return QUERIES[query](participant, settings, reader, **arguments)
