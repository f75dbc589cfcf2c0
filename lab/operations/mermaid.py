"""A saga's timeline as a Mermaid sequence diagram, for an issue or a design note."""

import re

from .timeline import Timeline

# Anything else could end a line, start a comment or open a tag.
_UNSAFE = re.compile(r"[^A-Za-z0-9 .,_()+-]")


def as_mermaid(timeline: Timeline) -> str:
    lanes = {lane: f"p{number}" for number, lane in enumerate(timeline.lanes)}
    lines = [f"participant {alias} as {_text(lane)}" for lane, alias in lanes.items()]
    for entry in timeline.entries:
        waited = f"after a {entry.wait['attributes']['fault.do']}" if entry.wait else None
        remarks = ", ".join(filter(None, [entry.mark, waited, entry.remark]))
        said = _text(f"{entry.label} ({remarks})" if remarks else entry.label)
        if entry.sender in lanes:
            arrow = "--x" if not entry.arrived else "-->>" if entry.wait else "->>"
            lines.append(f"{lanes[entry.sender]}{arrow}{lanes[entry.lane]}: {said}")
        else:
            lines.append(f"Note over {lanes[entry.lane]}: {said}")
    return "\n    ".join(["sequenceDiagram", *lines])


def _text(words: str) -> str:
    return _UNSAFE.sub(lambda match: f"#{ord(match[0])};", words)
