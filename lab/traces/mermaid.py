"""Timelines as a Mermaid sequence diagram, for an issue or a design note."""

import re

from ...shared.wire.messages import saga_address
from ..wording import saga_name
from .timeline import COORDINATOR, Timeline

# Anything else could end a line, start a comment or open a tag.
_UNSAFE = re.compile(r"[^A-Za-z0-9 .,_()+-]")


def as_mermaid(*timelines: Timeline) -> str:
    """One saga, or the members of a family, each of which gets a lane of its own."""
    sagas = {saga_address(t.saga["type"], t.saga["id"]): saga_name(t.saga) for t in timelines}
    lanes: list[str] = [*sagas.values()] if timelines[1:] else [*timelines[0].lanes]
    events, folds = [], []
    for timeline, name in zip(timelines, sagas.values(), strict=True):
        own = {COORDINATOR: name} if timelines[1:] else {}
        folds += [(own.get(COORDINATOR, COORDINATOR), g) for g in timeline.groups if g.is_folded]
        for entry in timeline.entries:
            if entry.relative in sagas and entry.lane != COORDINATOR:
                continue  # The relative's own timeline has its arrival.
            sender = entry.sender if entry.sender in timeline.lanes else None
            sender = sagas.get(entry.relative or "") or own.get(sender or "", sender)
            events.append((entry, sender, own.get(entry.lane, entry.lane)))
    events.sort(key=lambda event: event[0].time)
    lanes += [lane for _, *ends in events for lane in ends if lane]
    aliases = {lane: f"p{number}" for number, lane in enumerate(dict.fromkeys(lanes))}
    lines = [f"participant {alias} as {_text(lane)}" for lane, alias in aliases.items()]
    for lane, group in folds:
        said = f"{group.title} ({group.action}, {group.state}), drawn once"
        lines.append(f"Note over {aliases[lane]}: {_text(said)}")
    for entry, sender, lane in events:
        waited = f"after a {entry.wait['attributes']['fault.do']}" if entry.wait else None
        remarks = ", ".join(filter(None, [entry.step, entry.mark, waited, entry.remark]))
        said = _text(f"{entry.label} ({remarks})" if remarks else entry.label)
        if sender:
            arrow = "--x" if not entry.arrived else "-->>" if entry.wait else "->>"
            lines.append(f"{aliases[sender]}{arrow}{aliases[lane]}: {said}")
        else:
            lines.append(f"Note over {aliases[lane]}: {said}")
    return "\n    ".join(["sequenceDiagram", *lines])


def _text(words: str) -> str:
    return _UNSAFE.sub(lambda match: f"#{ord(match[0])};", words)
