"""A saga's story as a Mermaid sequence diagram, for an issue or a design note."""

import re

from .story import Story

# Anything else could end a line, start a comment or open a tag.
_UNSAFE = re.compile(r"[^A-Za-z0-9 .,_()+-]")


def as_mermaid(story: Story) -> str:
    lanes = {lane: f"p{number}" for number, lane in enumerate(story.lanes)}
    lines = [f"participant {alias} as {_text(lane)}" for lane, alias in lanes.items()]
    for moment in story.moments:
        waited = f"after a {moment.wait['attributes']['fault.do']}" if moment.wait else None
        remarks = ", ".join(filter(None, [moment.mark, waited, moment.remark]))
        said = _text(f"{moment.label} ({remarks})" if remarks else moment.label)
        if moment.sender in lanes:
            arrow = "--x" if not moment.arrived else "-->>" if moment.wait else "->>"
            lines.append(f"{lanes[moment.sender]}{arrow}{lanes[moment.lane]}: {said}")
        else:
            lines.append(f"Note over {lanes[moment.lane]}: {said}")
    return "\n    ".join(["sequenceDiagram", *lines])


def _text(words: str) -> str:
    return _UNSAFE.sub(lambda match: f"#{ord(match[0])};", words)
