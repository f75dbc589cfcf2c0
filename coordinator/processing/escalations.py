"""The holder's log lines about sagas that have come to need an operator."""

import logging
from collections.abc import Sequence

from ..core.records import Entry

_NOTE_LENGTH_MAX = 500

log = logging.getLogger("sagalab.escalations")


def log_escalations(saga_type: str, committed: Sequence[Entry]) -> None:
    """One line for each record that opens a dispute, or that otherwise escalates its saga."""
    for entry in committed:
        before, after = entry.before, entry.decision.instance
        if not (after and (after.escalated or after.standing.disputed)):
            continue
        known = before.standing.disputed if before else ()
        if disputed := [step for step in after.standing.disputed if step not in known]:
            what = f"has a dispute about {', '.join(disputed)}"
        elif after.escalated and not (before and before.escalated):
            what = "is escalated"
            if waiting_for := after.standing.waiting_for:
                what += f", and waits for {', '.join(waiting_for)}"
        else:
            continue
        if note := str(entry.decision.note)[:_NOTE_LENGTH_MAX]:
            what += f": {note}"
        about = {"saga_id": entry.item.saga, "trace_id": entry.span and entry.span.trace_id}
        log.warning("%s %s %s", saga_type, entry.item.saga, what, extra=about)
