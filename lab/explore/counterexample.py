"""Turns a path through the model into a counterexample that can be printed and exported."""

import json
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from ...shared.values import Json
from .model import Model, Move
from .network import Trigger, TriggerKind, owner_of, step_of
from .participant_model import Reaction

FROM_OUTSIDE = (TriggerKind.INPUT, TriggerKind.OPERATOR)


class TraceStep(NamedTuple):
    trigger: Trigger
    reaction: Reaction | None
    sent: list[Trigger]
    # The deadlines that were armed when it happened.
    armed: list[str]
    # Whether this is a duplicate: the message has now arrived more often than it was sent.
    is_copy: bool
    text: str


@dataclass(frozen=True)
class Violation:
    rule: str
    detail: str
    trace: tuple[TraceStep, ...] = ()
    # The messages that have not arrived when the trace ends, and those of them that must be lost.
    in_flight: tuple[Trigger, ...] = ()
    lost: tuple[Trigger, ...] = ()
    # The type of the child, if it was found while that child was checked on its own.
    child: str | None = None

    @property
    def has_stand_in(self) -> bool:
        """Whether something in the trace only takes the place of a parent or a child."""
        acted = (step.trigger for step in self.trace if step.reaction)
        return bool(self.child) or any(one.operation.startswith("child.") for one in acted)

    def ambiguous_refusals(self) -> list[Trigger]:
        """The refused commands that a fault cannot tell from another step's of the same type."""
        actions = {
            one for step in self.trace for one in step.sent if one.kind is TriggerKind.ACTION
        }
        steps = {(owner_of(a.operation_id), a.type, step_of(a.operation_id)) for a in actions}
        sharing = Counter((owner, kind) for owner, kind, _ in steps)
        refused = (step.trigger for step in self.trace if step.reaction is Reaction.REFUSES)
        return [one for one in refused if sharing[owner_of(one.operation_id), one.type] > 1]

    @property
    def events(self) -> list[str]:
        return [step.trigger.type for step in self.trace]

    @property
    def examples(self) -> list[Json]:
        """The `type` and `data` of each message to the saga that the trace uses, if it has data."""
        used = (trigger for step in self.trace for trigger in (step.trigger, *step.sent))
        distinct = dict.fromkeys((t.type, t.data) for t in used if t.is_for_saga and t.data != "{}")
        return [{"type": kind, "data": json.loads(data)} for kind, data in distinct]

    @property
    def story(self) -> list[str]:
        lost = [f"{trigger.type} gets lost" for trigger in self.lost]
        return [*(step.text for step in self.trace), *lost]

    def __str__(self) -> str:
        lines = [f"  {number}. {line}" for number, line in enumerate(self.story, 1)]
        return "\n".join([f"{self.rule}: {self.detail}", *lines])


def build_violation(model: Model, rule: str, detail: str, moves: list[Move]) -> Violation:
    network, family, family_state, trace = model.network, model.family, 0, []
    in_flight = Counter(network.members(model.first[2]))
    for bit, choice in moves:
        trigger = network.triggers[bit]
        member = family.members[trigger.to or owner_of(trigger.operation_id)]
        armed = [
            one.type for one in network.members(family.state_of(family_state, member).deadlines)
        ]
        is_copy = (
            trigger.kind not in (TriggerKind.DEADLINE, TriggerKind.WORK) and not in_flight[trigger]
        )
        reaction = choice.reaction if choice else None
        if choice:
            text, sent = _describe_reaction(model, trigger, choice.reaction, is_copy), choice.sent
        else:
            text = _describe_transition(model, family_state, bit, is_copy)
            family_state, sent, *_ = family.transition(family_state, bit)
        in_flight -= Counter([trigger])
        in_flight.update(network.members(sent))
        messages = [one for one in network.members(sent) if one.kind not in FROM_OUTSIDE]
        trace.append(TraceStep(trigger, reaction, messages, armed, is_copy, text))
    sent_only = [one for one in in_flight if one.kind not in FROM_OUTSIDE]
    return Violation(rule, detail, tuple(trace), tuple(sent_only))


def _describe_transition(model: Model, family_state: int, bit: int, is_copy: bool) -> str:
    trigger, transition = model.network.triggers[bit], model.family.transition(family_state, bit)
    member = model.family.members[trigger.to]
    verb = "arrives again" if is_copy else "arrives"
    if trigger.kind is TriggerKind.DEADLINE:
        verb = "of an earlier round fires again" if trigger.number else "fires"
    what = _with_key(model, trigger.type, trigger.operation_id)
    if model.has_several_examples(trigger):
        what += f" {trigger.data}"
    if transition.error:
        return f"{what} {verb}: its handler raises"
    if not (instance := model.family.state_of(transition.saga_state, member).instance):
        return f"{what} {verb} before the start, and waits"
    commands = [command for entry in transition.entries for command in entry.decision.commands]
    sent = [_with_key(model, command.type, command.operation_id) for command in commands]
    sends = f"sends {' and '.join(sent)}, and " if sent else ""
    verdict = transition.entries[0].decision.verdict
    status = "parked" if instance.failure else instance.standing.status
    return f"{what} {verb} ({verdict}): {member.title} {sends}is {status}"


def _describe_reaction(model: Model, trigger: Trigger, reaction: Reaction, is_copy: bool) -> str:
    operation = model.participants.operation_of(trigger)
    participant = operation.participant
    asked = {TriggerKind.INQUIRY: operation.name, TriggerKind.UNDO_INQUIRY: operation.undo}.get(
        trigger.kind
    )
    what = _with_key(model, asked or trigger.type, trigger.operation_id)
    if trigger.kind is TriggerKind.WORK:
        return f"{participant} comes to the end of {what}, and {reaction}"
    what = f"the inquiry about {what}" if asked else what
    return f"{what} reaches {participant}{' again' if is_copy else ''}, which {reaction}"


def _with_key(model: Model, message_type: str, operation_id: str) -> str:
    """Many steps of a workflow can use one operation, so each message names its step."""
    is_workflow = model.family.root.is_workflow
    return (
        f"{message_type} [{step_of(operation_id)}]"
        if is_workflow and operation_id
        else message_type
    )
