"""Draws a saga's state diagram in Mermaid, from the transitions that the search has taken."""

import re
from collections.abc import Iterable

from ...coordinator.core.instance import Instance
from ...coordinator.core.records import Entry

# Mermaid reads "direction LR" as an instruction wherever it stands in a line.
_NOT_PLAIN = re.compile(r"[^A-Za-z0-9 .,_-]|(?<=direction) ", re.IGNORECASE)


def draw(entries: Iterable[Entry], *, is_workflow: bool = False) -> str:
    """Draw a box for each standing, and label the arrows with events and established facts.

    A workflow can have thousands of ways to be cancelling, so they share one box.
    """
    boxes: dict[str, str] = {}
    arrows: dict[tuple[str, str], dict[str, None]] = {}
    ends: dict[str, None] = {}

    def box(instance: Instance | None) -> str:
        if not instance:
            return "[*]"
        label = "cancelling" if is_shared(instance) else _label(instance)
        return boxes.setdefault(label, f"s{len(boxes) + 1}")

    def is_shared(instance: Instance | None) -> bool:
        return bool(is_workflow and instance and instance.standing.status == "cancelling")

    for item, before, decision, *_ in entries:
        source, target = box(before), box(decision.instance)
        if item.message and source != target:
            facts = ", ".join(f"{fact} {value}" for fact, value in decision.facts.items())
            has_facts = facts and not (is_shared(before) or is_shared(decision.instance))
            label = _plain(item.message.type) + (f" ⇒ {_plain(facts)}" if has_facts else "")
            arrows.setdefault((source, target), {})[label] = None
        if decision.instance and decision.instance.ended:
            ends[target] = None
    lines = [f'state "{label}" as {name}' for label, name in boxes.items()]
    lines += [f"{a} --> {b}: {'<br>'.join(sorted(labels))}" for (a, b), labels in arrows.items()]
    lines += [f"{name} --> [*]" for name in ends]
    return "\n    ".join(["stateDiagram-v2", *lines]) + "\n"


def _label(instance: Instance) -> str:
    standing = instance.standing
    others = [name for name in standing.waiting_for if name not in standing.unknown + standing.due]
    parts = {"unknown": standing.unknown, "due": standing.due, "waiting for": others}
    lines = [f"{title} {', '.join(names)}" for title, names in parts.items() if names]
    return "<br>".join(map(_plain, [standing.status or " ", *lines]))


def _plain(text: str) -> str:
    return _NOT_PLAIN.sub(lambda match: f"#{ord(match[0])};", text)
