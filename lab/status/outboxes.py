"""An application's outbox, in words."""

from ...shared.outbox.application import OutboxEntry, OutboxReport
from ..reading.clock import lab_time

# A message that has waited for this long is not merely behind others.
_STUCK_S = 60.0


def outbox_remarks(participant: str, report: OutboxReport | None) -> list[str]:
    remarks = []
    if report and (oldest := report["oldest_waiting"]):
        remarks.append(f"waiting in the outbox: {report['waiting']:,}; {_oldest(oldest)}")
    if report and report["latest_rejected"]:
        remarks.append(
            f"rejected from the outbox: {report['rejected']:,}; the latest is "
            f"{_about(report['latest_rejected'][0])}; see `sagalab outbox {participant}`"
        )
    return remarks


def outbox_problem(report: OutboxReport | None) -> str | None:
    oldest = report["oldest_waiting"] if report else None
    if oldest and lab_time() - oldest["time"] > _STUCK_S:
        return f"messages have waited in the outbox for over a minute; {_oldest(oldest)}"
    return None


def _oldest(entry: OutboxEntry) -> str:
    return f"the oldest is {_about(entry)}"


def _about(entry: OutboxEntry) -> str:
    note = f" ({entry['note']})" if entry["note"] else ""
    return f"{entry['message']} for {entry['saga_type']} {entry['id']}{note}"
