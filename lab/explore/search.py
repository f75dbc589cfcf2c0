"""Breadth-first searches, so the first counterexample found for a rule is a shortest one."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

from ...coordinator.core.records import Entry
from ...shared.errors import SagalabError
from .model import Edge, Model, Move, State
from .partial_order import PartialOrder
from .rules import Finding, RuleChecker

_PROGRESS_STATES = 500


@dataclass(frozen=True)
class Bounds:
    # The greatest number of events in one ordering.
    depth: int = 60
    states: int = 500_000
    # How often a participant may refuse one step, for sagas that try again under a new id.
    refusals: int = 2
    # Whether the saga must be able to settle even if all that is in flight gets lost.
    losses: bool = True
    # How many rounds are followed, of a workflow whose rounds all differ.
    rounds: int = 3

    def __post_init__(self) -> None:
        for name, least in (("depth", 1), ("states", 1), ("refusals", 0), ("rounds", 1)):
            if getattr(self, name) < least:
                raise SagalabError(f"{name} must be at least {least}, not {getattr(self, name)}")


class Found(NamedTuple):
    detail: str
    moves: list[Move]


class Search:
    """Visits every reachable state, and checks the safety rules in each.

    A state that breaks a rule is not expanded, since later violations would have the same cause.
    """

    def __init__(
        self,
        model: Model,
        order: PartialOrder,
        checker: RuleChecker,
        bounds: Bounds,
        ignore: Collection[str],
    ) -> None:
        self.found: dict[str, Found] = {}
        self.parents: dict[State, tuple[State, Edge] | None] = {model.first: None}
        self.safe: list[State] = [model.first]
        self.depth = 0
        # The bound that ended the search early, if any did.
        self.cut_by: str | None = None
        # Whether some ordering begins a new round.
        self.has_continued = False
        self._model = model
        self._order = order
        self._checker = checker
        self._bounds = bounds
        self._ignore = ignore

    def run(self, on_progress: Callable[[int], object] | None, until: str | None = None) -> None:
        """`until` names a rule. The search stops as soon as that one is broken."""
        begin = 0
        while begin < len(self.safe) and not self.cut_by:
            level, begin = range(begin, len(self.safe)), len(self.safe)
            for index in level:
                self._expand(self.safe[index])
                if self.cut_by or until in self.found:
                    return
                if on_progress and index % _PROGRESS_STATES == 0:
                    on_progress(len(self.parents))
            self.depth += begin < len(self.safe)

    def path(self, state: State) -> list[Move]:
        moves: list[Move] = []
        while parent := self.parents[state]:
            state, edge = parent
            moves += reversed(edge)
        return moves[::-1]

    def _expand(self, state: State) -> None:
        participants = self._model.participants
        for edge, (after, participant_state, triggers) in self._order.edges(state):
            bit, choice = edge[-1]
            if choice is None:
                findings = self._checker.of_transition(state[0], bit)
                if findings and self._breaks(findings, state, edge):
                    continue
            answered = participants.states[participant_state].answered
            reached = (after, participant_state, triggers & ~answered)
            if self._model.begins_round(state, edge):
                self.has_continued = True
                member = self._model.family.members[self._model.network.triggers[bit].to]
                reached = self._model.round_starts.stand_in_for(reached, member) or state
            if reached in self.parents:
                continue
            if self.depth == self._bounds.depth or len(self.parents) == self._bounds.states:
                self.cut_by = "depth" if self.depth == self._bounds.depth else "states"
                return
            self.parents[reached] = (state, edge)
            if not self._breaks(self._checker.of_state(reached), state, edge):
                self.safe.append(reached)

    def _breaks(self, findings: list[Finding], state: State, edge: Edge) -> bool:
        findings = [finding for finding in findings if finding[0] not in self._ignore]
        for rule, detail in findings:
            if rule not in self.found:
                self.found[rule] = Found(detail, [*self.path(state), *edge])
        return bool(findings)


class SettlementSearch:
    """Checks that from each state the saga can settle or finish its round, with no operator."""

    def __init__(self, model: Model, order: PartialOrder, bounds: Bounds) -> None:
        self.cut_by: str | None = None
        self._order = order
        self._model = model
        self._bounds = bounds
        self._states_left = 10 * bounds.states
        self._can_settle: set[State] = set()
        self._stuck: set[State] = set()

    def first_stuck(self, states: list[State]) -> State | None:
        stuck = None
        # The deepest states go first, so that each search soon meets one that is known to settle.
        for state in reversed(states):
            if self._model.family.states[state[0]].has_started and self.is_stuck(
                self.after_losses(state)
            ):
                stuck = state
        return stuck

    def after_losses(self, state: State) -> State:
        """The state after all messages in flight are lost, which is the worst pattern of loss."""
        network = self._model.network
        kept = network.inputs if self._bounds.losses else ~network.operator_inputs
        return (state[0], state[1], state[2] & kept)

    def is_stuck(self, start: State) -> bool:
        """Whether no settled state is reachable. If a bound stops the search, this is False."""
        if start in self._stuck:
            return True
        family, seen, level = self._model.family, {start}, [start]
        for _ in range(self._bounds.depth + 1):
            following = []
            for state in level:
                is_end = family.states[state[0]].ended or state[0] in family.at_bound
                if is_end or self.after_losses(state) in self._can_settle:
                    self._can_settle.add(start)
                    return False
                if self._states_left <= 0:
                    self.cut_by = "states"
                    return False
                self._states_left -= 1
                for edge, reached in self._order.edges(state):
                    if self._model.begins_round(state, edge):
                        self._can_settle.add(start)
                        return False
                    if reached not in seen and reached not in self._stuck:
                        seen.add(reached)
                        following.append(reached)
            if not (level := following):
                self._stuck |= seen | {self.after_losses(state) for state in seen}
                return True
        self.cut_by = "depth"
        return False


class Exploration(NamedTuple):
    """The finished searches of one model."""

    model: Model
    checker: RuleChecker
    search: Search
    settlement: SettlementSearch
    # The first state from which it cannot settle.
    stuck: State | None
    # The history entries of the first saga's transitions in the search for safety.
    entries: list[Entry]

    @property
    def ran_to_the_end(self) -> bool:
        return not (self.search.cut_by or self.search.found)
