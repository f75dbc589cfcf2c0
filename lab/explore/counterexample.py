"""Turns a path through the model into a counterexample that can be printed and exported."""

import json
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from ...shared.values import Json
from .model import Model, Move
from .network import Kind, Trigger
from .participant_model import Reaction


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
    # The steps of the counterexample. This name is public; `trace` gives the same steps.
    beats: tuple[TraceStep, ...] = ()
    # The messages that have not arrived when the trace ends, and those of them that must be lost.
    in_flight: tuple[Trigger, ...] = ()
    lost: tuple[Trigger, ...] = ()

    @property
    def trace(self) -> tuple[TraceStep, ...]:
        return self.beats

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
    network, saga_state, trace = model.network, 0, []
    in_flight = Counter(network.members(model.first[2]))
    for bit, choice in moves:
        trigger = network.triggers[bit]
        armed = [
            deadline.type for deadline in network.members(model.saga.states[saga_state].deadlines)
        ]
        is_copy = trigger.kind not in (Kind.DEADLINE, Kind.WORK) and not in_flight[trigger]
        reaction = choice.reaction if choice else None
        if choice:
            text, sent = _describe_reaction(model, trigger, choice.reaction, is_copy), choice.sent
        else:
            text = _describe_transition(model, saga_state, bit, is_copy)
            saga_state, sent, *_ = model.saga.transition(saga_state, bit)
        in_flight -= Counter([trigger])
        in_flight.update(network.members(sent))
        trace.append(
            TraceStep(trigger, reaction, list(network.members(sent)), armed, is_copy, text)
        )
    sent_only = [one for one in in_flight if one.kind not in (Kind.INPUT, Kind.OPERATOR)]
    return Violation(rule, detail, tuple(trace), tuple(sent_only))


def _describe_transition(model: Model, saga_state: int, bit: int, is_copy: bool) -> str:
    trigger, transition = model.network.triggers[bit], model.saga.transition(saga_state, bit)
    verb = "fires" if trigger.kind is Kind.DEADLINE else "arrives again" if is_copy else "arrives"
    what = f"{trigger.type} {trigger.data}" if model.has_several_examples(trigger) else trigger.type
    if transition.error:
        return f"{what} {verb}: its handler raises"
    if not (instance := model.saga.states[transition.saga_state].instance):
        return f"{what} {verb} before the start, and waits"
    sent = [command.type for entry in transition.entries for command in entry.decision.commands]
    sends = f"sends {' and '.join(sent)}, and " if sent else ""
    verdict = transition.entries[0].decision.verdict
    return f"{what} {verb} ({verdict}): the saga {sends}is {instance.standing.status}"


def _describe_reaction(model: Model, trigger: Trigger, reaction: Reaction, is_copy: bool) -> str:
    operation = model.participants.operations[trigger.operation]
    participant = operation.participant
    if trigger.kind is Kind.WORK:
        return f"{participant} comes to the end of {trigger.type}, and {reaction}"
    asked = {Kind.INQUIRY: operation.name, Kind.UNDO_INQUIRY: operation.undo}.get(trigger.kind)
    what = f"the inquiry about {asked}" if asked else trigger.type
    return f"{what} reaches {participant}{' again' if is_copy else ''}, which {reaction}"
