"""Leaves the steps that went alike out of a family's trace and timelines, but for one of each."""

from collections import defaultdict
from dataclasses import replace

from ..histories.calls import (
    Group,
    calls_of,
    grouped,
    hidden_keys,
    key_of_deadline,
    needs_keys,
    own_step,
)
from ..histories.family import Family, Member
from ..reading.view import LabView
from .spans import Trace, TracedSpan
from .timeline import Timeline, timeline_of
from .trace import highlight

# Repeats are routine between sagas, and the history has the late outcomes.
_ROUTINE = (None, "routine", "duplicate", "deadline", "late")
_TROUBLED = ("unknown", "failed", "disputed", "undo due", "refused", "unanswered")


class Folds:
    """A step stays in sight if a fault hit it, its ledger disagrees, or its child had trouble."""

    def __init__(
        self,
        family: Family,
        saga_id: str,
        trace: Trace | None = None,
        timeline: Timeline | None = None,
        *,
        unfolded: bool = False,
    ) -> None:
        self._members = members = {member.saga["id"]: member for member in family.members}
        apart: dict[str, set[str | None]] = defaultdict(set)
        for span in trace["spans"] if trace else ():
            if highlight(span) not in _ROUTINE and (step := self._step_of(span)):
                apart[span["saga"]].add(step)
        if timeline:
            apart[saga_id] |= {gap.step for gap in timeline.gaps if gap.is_wrong or not gap.end}
        for member in reversed(family.members):
            saga = member.saga
            is_flagged = saga["parked"] or saga["escalated"] or saga["disputed"]
            is_troubled = is_flagged or any(c["state"] in _TROUBLED for c in calls_of(saga))
            if member.parent and (is_troubled or apart[saga["id"]] or saga["id"] == saga_id):
                apart[member.parent.saga["id"]].add(member.key)
        self.groups: dict[str, list[Group]] = {
            id: grouped(member.saga, apart={*filter(None, apart[id])}, unfolded=unfolded)
            for id, member in members.items()
        }
        self.hidden = {id: hidden_keys(groups) for id, groups in self.groups.items()}
        self.shown = [member for member in family.members if not self._is_hidden(member)]

    def _is_hidden(self, member: Member) -> bool:
        parent = member.parent
        if parent is None:
            return False
        return member.key in self.hidden[parent.saga["id"]] or self._is_hidden(parent)

    def _step_of(self, span: TracedSpan) -> str | None:
        saga, about = self._members[span["saga"]].saga, span["attributes"]
        if "saga.deadline.arming" in about:
            return key_of_deadline(about["saga.message"]) if saga["workflow"] else None
        return own_step(saga, about.get("saga.operation_id"))

    def trace(self, trace: Trace) -> Trace:
        """The trace to draw."""
        shown = {member.saga["id"] for member in self.shown}
        with_keys = {id for id in shown if needs_keys(self._members[id].saga)}
        spans = [span for span in trace["spans"] if span["saga"] in shown]
        steps = {span["span_id"]: self._step_of(span) for span in spans}
        kept = {s["span_id"] for s in spans if steps[s["span_id"]] not in self.hidden[s["saga"]]}
        # The last reply of a fan-out stays too, since it changes the status or causes what follows.
        causes = {span["parent_id"] for span in spans if span["span_id"] in kept}
        for span in spans:
            about = span["attributes"]
            is_turn = about.get("saga.status.before") != about.get("saga.status.after")
            if is_turn or span["span_id"] in causes:
                kept.add(span["span_id"])
        parents = {span["span_id"]: span["parent_id"] for span in trace["spans"]}
        drawn = []
        for span in (span for span in spans if span["span_id"] in kept):
            parent = span["parent_id"]
            while parent in parents and parent not in kept:
                parent = parents[parent]
            path = [*self._members[span["saga"]].path, steps[span["span_id"]]]
            step = "/".join(filter(None, path)) if span["saga"] in with_keys else ""
            drawn.append(span | {"parent_id": parent, "step": step})
        folds = [
            f"{'/'.join([*member.path, group.title])} ({group.action}, {group.state})"
            for member in self.shown
            for group in self.groups[member.saga["id"]]
            if group.is_folded
        ]
        return trace | {"spans": drawn, "folds": folds, "stored": len(trace["spans"])}

    def timeline(self, timeline: Timeline) -> Timeline:
        groups, hidden = self.groups[timeline.saga["id"]], self.hidden[timeline.saga["id"]]
        entries = []
        for entry in timeline.entries:
            knew = {step: state for step, state in entry.knew.items() if step not in hidden}
            truth = {step: state for step, state in entry.truth.items() if step not in hidden}
            if entry.step not in hidden or knew or entry.remark.startswith("now "):
                # Gaps and arrows refer to these very entries, so they are not copied.
                entry.knew, entry.truth = knew, truth
                entries.append(entry)
        return replace(
            timeline,
            trace=timeline.trace and self.trace(timeline.trace),
            steps=[step for step in timeline.steps if step not in hidden],
            entries=entries,
            gaps=[gap for gap in timeline.gaps if gap.step not in hidden],
            groups=groups,
        )


def folded(timeline: Timeline, *, unfolded: bool = False) -> Timeline:
    saga_id = timeline.saga["id"]
    folds = Folds(timeline.family, saga_id, timeline.trace, timeline, unfolded=unfolded)
    return folds.timeline(timeline)


async def with_family(view: LabView, own: Timeline, *, unfolded: bool = False) -> list[Timeline]:
    """Its own timeline, and then those of the relatives that are not folded away."""
    folds = Folds(own.family, own.saga["id"], own.trace, own, unfolded=unfolded)
    others = [
        await timeline_of(view, member.saga, own.family, own.trace)
        for member in folds.shown
        if member.saga is not own.saga
    ]
    return [folds.timeline(timeline) for timeline in (own, *others)]
