"""Leaves out orderings that differ from another only in the place of a move that nobody can see.

Each edge that is kept is made of the model's own moves, so no counterexample is invented. Messages
never leave the network, so a move that is put off stays possible.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .model import Edge, Model, State
from .network import TriggerKind, owner_of, step_of
from .participant_model import Reaction
from .reductions import Reduction

Edges = list[tuple[Edge, State]]


class _Run(NamedTuple):
    """Some reactions in a row to the messages about one action."""

    moves: Edge
    participant_state: int
    sent: int
    # The bit of the reply that the last reaction sends, or 0 if it sends no new one.
    reply: int
    # The last reaction makes the effect, or undoes it.
    changes_effect: bool


class PartialOrder:
    def __init__(self, model: Model, *, has_invariants: bool) -> None:
        self._model = model
        self._has_invariants = has_invariants
        self._runs: dict[tuple[int, str, int], list[_Run]] = {}

    def edges(self, state: State) -> Iterable[tuple[Edge, State]]:
        reductions = self._model.reductions
        if Reduction.PROMPT_NOTIFICATIONS in reductions and (edges := self._notification(state)):
            return edges
        if Reduction.LATE_MESSAGES in reductions:
            return self._with_late_messages(state)
        return self._moves(state)

    def _moves(self, state: State) -> Iterator[tuple[Edge, State]]:
        is_late = Reduction.LATE_REACTIONS in self._model.reductions
        return self._with_late_reactions(state) if is_late else self._model.moves(state)

    def _with_late_reactions(self, state: State) -> Iterator[tuple[Edge, State]]:
        """A participant reacts only at the moment before its saga hears of it.

        A reaction depends on the record of its own action alone, and a saga sees only replies. So
        in any ordering, each reaction can be put off until just before the first reply that needs
        it, and the sagas go through the same states.

        The rules see records too. Those that look for an outcome which is still open or wrongly
        assumed are broken all the more when the participant has done less. For those that look
        for an effect, a participant may also make or undo its effect unheard: see `_is_watched`.

        `cannot-settle` is kept as well. Suppose that a participant has acted unheard, and the
        reply is lost. Either the saga can settle without hearing about that action, or it asks
        again and gets the recorded answer, which leads to a state that this search also visits.
        """
        model, (family_state, participant_state, triggers) = self._model, state
        actions: dict[str, None] = {}
        for bit, is_for_saga in model.possible(state):
            if is_for_saga:
                yield ((bit, None),), model.deliver(state, bit)
            else:
                actions[model.network.triggers[bit].operation_id] = None
        for action in actions:
            for run in self._runs_of(participant_state, action, triggers):
                after = (family_state, run.participant_state, triggers | run.sent)
                if run.reply:
                    yield (*run.moves, (run.reply, None)), model.deliver(after, run.reply)
                if run.changes_effect and self._is_watched(state, action, actions):
                    yield run.moves, after

    def _runs_of(self, participant_state: int, action: str, triggers: int) -> list[_Run]:
        network, participants = self._model.network, self._model.participants
        messages = triggers & network.about[action]
        if (runs := self._runs.get((participant_state, action, messages))) is None:
            runs, seen = [_Run((), participant_state, 0, 0, False)], {(participant_state, 0)}
            for moves, before, sent, *_ in runs:
                work = participants.states[before].work & network.about[action]
                for bit, is_for_saga in network.sort(messages | work):
                    for choice in () if is_for_saga else participants.choices(before, bit):
                        after, reply = choice.participant_state, choice.sent & ~(messages | sent)
                        if (after, sent | reply) not in seen:
                            seen.add((after, sent | reply))
                            path = (*moves, (bit, choice))
                            has_acted = choice.reaction is Reaction.SUCCEEDS
                            runs.append(_Run(path, after, sent | reply, reply, has_acted))
            self._runs[participant_state, action, messages] = runs
        return runs

    def _is_watched(self, state: State, action: str, actions: Iterable[str]) -> bool:
        """Whether a rule looks at this effect: an invariant may at any time, and the others do
        once its saga has ended, or while another attempt of its step can have an effect too.
        """
        family, owner, step = self._model.family, owner_of(action), step_of(action)
        member = family.members[owner]
        if (self._has_invariants and member is family.root) or family.state_of(
            state[0], member
        ).ended:
            return True
        records = self._model.participants.states[state[1]].records
        return any(
            other != action
            and (owner_of(other), step_of(other)) == (owner, step)
            and not (other in records and records[other].has_failed)
            for other in actions
        )

    def _with_late_messages(self, state: State) -> Edges:
        """A message joins a workflow's inbox only where the next event would read it.

        Until the function calls `receive` or `latest` for its type, a message in the inbox changes
        nothing, so it can as well arrive just before the event that leads to that call. One that
        arrives before the start is handled straight after it, as if it had arrived then.
        """
        family, triggers = self._model.family, self._model.network.triggers
        if not family.states[state[0]].has_started:
            starts = {starter.message_type for starter in family.root.saga.definition.starters}
            return [edge for edge in self._moves(state) if triggers[edge[0][-1][0]].type in starts]
        unawaited = self._unawaited_messages(state)
        kept, queued, read = [], unawaited, set()
        for edge, after in self._moves((state[0], state[1], state[2] & ~unawaited)):
            bit, choice = edge[-1]
            if choice is None:
                trigger, transition = triggers[bit], family.transition(state[0], bit)
                if transition.only_queues and trigger.kind is TriggerKind.INPUT:
                    queued |= bit
                    continue
                if transition.reads:
                    read |= {(trigger.to, kind) for kind in transition.reads}
            kept.append((edge, (after[0], after[1], after[2] | unawaited)))
        for bit, _ in self._model.network.sort(queued):
            if (triggers[bit].to, triggers[bit].type) in read:
                kept.append((((bit, None),), self._model.deliver(state, bit)))
        return kept

    def _unawaited_messages(self, state: State) -> int:
        """The bits of messages that could only join an inbox, as far as that is known unhandled.

        Like `spent-messages`, this trusts the protocol not to be overridden.
        """
        family, network, bits = self._model.family, self._model.network, 0
        if Reduction.SPENT_MESSAGES in self._model.reductions:
            for trigger in network.members(state[2] & network.inputs):
                member = family.members[trigger.to]
                workflow = family.state_of(state[0], member).workflow
                is_received = trigger.type in member.saga.definition.receives
                if workflow and is_received and not workflow.inbox.waits_for(trigger.type):
                    bits |= network.bit(trigger)
        return bits

    def _notification(self, state: State) -> Edges:
        """A notification succeeds, and the workflow hears of it, before anything else happens.

        No rule looks at a notification. Its reply, of whichever kind, only stops the resends, which
        add nothing to the network. Each such edge leaves one notification fewer, so no other move
        is put off for ever.
        """
        model, (family_state, participant_state, triggers) = self._model, state
        for member, before in model.family.started(family_state):
            notifying = before.workflow.relatives.notifying if before.workflow else {}
            for key, progress in notifying.items():
                action = f"{member.address}/{progress.label}"
                for run in self._runs_of(participant_state, action, triggers):
                    if not (run.reply and run.changes_effect):
                        continue
                    transition = model.family.transition(family_state, run.reply)
                    after = model.family.state_of(transition.saga_state, member).workflow
                    if after and key not in after.relatives.notifying and not transition.sent:
                        done = (family_state, run.participant_state, triggers | run.sent)
                        return [((*run.moves, (run.reply, None)), model.deliver(done, run.reply))]
        return []
