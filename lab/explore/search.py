"""Breadth-first searches, so the first counterexample found for a rule is a shortest one."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

from ...shared.errors import SagalabError
from .model import Model, Move, State
from .rules import Checker, Finding

_PROGRESS_STATES = 5000


@dataclass(frozen=True)
class Bounds:
    # The greatest number of events in one ordering.
    depth: int = 60
    states: int = 500_000
    # How often a participant may refuse one step, for sagas that try again under a new id.
    refusals: int = 2
    # Whether the saga must be able to settle even if all that is in flight gets lost.
    losses: bool = True

    def __post_init__(self) -> None:
        for name, least in (("depth", 1), ("states", 1), ("refusals", 0)):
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
        self, model: Model, checker: Checker, bounds: Bounds, ignore: Collection[str]
    ) -> None:
        self.found: dict[str, Found] = {}
        self.parents: dict[State, tuple[State, Move] | None] = {model.first: None}
        self.safe: list[State] = [model.first]
        self.depth = 0
        # The bound that ended the search early, if any did.
        self.cut_by: str | None = None
        self._model = model
        self._checker = checker
        self._bounds = bounds
        self._ignore = ignore

    def run(self, on_progress: Callable[[int], object] | None) -> None:
        begin = 0
        while begin < len(self.safe) and not self.cut_by:
            level, begin = range(begin, len(self.safe)), len(self.safe)
            for index in level:
                self._expand(self.safe[index])
                if self.cut_by:
                    return
                if on_progress and index % _PROGRESS_STATES == 0:
                    on_progress(len(self.parents))
            self.depth += begin < len(self.safe)

    def path(self, state: State) -> list[Move]:
        moves = []
        while parent := self.parents[state]:
            state, move = parent
            moves.append(move)
        return moves[::-1]

    def _expand(self, state: State) -> None:
        model, saga_state = self._model, state[0]
        for move, (after, participant_state, triggers) in model.moves(state):
            if move[1] is None:
                findings = self._checker.of_transition(
                    saga_state, model.saga.transition(saga_state, move[0])
                )
                if findings and self._breaks(findings, state, move):
                    continue
            reached = (
                after,
                participant_state,
                triggers & ~model.participants.states[participant_state].answered,
            )
            if reached in self.parents:
                continue
            if self.depth == self._bounds.depth or len(self.parents) == self._bounds.states:
                self.cut_by = "depth" if self.depth == self._bounds.depth else "states"
                return
            self.parents[reached] = (state, move)
            if not self._breaks(self._checker.of_state(reached), state, move):
                self.safe.append(reached)

    def _breaks(self, findings: list[Finding], state: State, move: Move) -> bool:
        findings = [finding for finding in findings if finding[0] not in self._ignore]
        for rule, detail in findings:
            if rule not in self.found:
                self.found[rule] = Found(detail, [*self.path(state), move])
        return bool(findings)


class SettlementSearch:
    """Checks that the saga can still settle from each state, with no help from an operator."""

    def __init__(self, model: Model, bounds: Bounds) -> None:
        self.cut_by: str | None = None
        self._model = model
        self._bounds = bounds
        self._states_left = 10 * bounds.states
        self._can_settle: set[State] = set()
        self._stuck: set[State] = set()

    def first_stuck(self, states: list[State]) -> State | None:
        stuck = None
        # The deepest states go first, so that each search soon meets one that is known to settle.
        for state in reversed(states):
            if self._model.saga.states[state[0]].instance and self.is_stuck(
                self.after_losses(state)
            ):
                stuck = state
        return stuck

    def after_losses(self, state: State) -> State:
        """The state after all messages in flight are lost, which is the worst pattern of loss."""
        saga = self._model.saga
        triggers = saga.inputs if self._bounds.losses else state[2] & ~saga.operator_inputs
        return (state[0], state[1], triggers)

    def is_stuck(self, start: State) -> bool:
        """Whether no settled state is reachable. If a bound stops the search, this is False."""
        if start in self._stuck:
            return True
        states, seen, level = self._model.saga.states, {start}, [start]
        for _ in range(self._bounds.depth + 1):
            following = []
            for state in level:
                if states[state[0]].ended or self.after_losses(state) in self._can_settle:
                    self._can_settle.add(start)
                    return False
                if self._states_left <= 0:
                    self.cut_by = "states"
                    return False
                self._states_left -= 1
                for _, reached in self._model.moves(state):
                    if reached not in seen and reached not in self._stuck:
                        seen.add(reached)
                        following.append(reached)
            if not (level := following):
                self._stuck |= seen | {self.after_losses(state) for state in seen}
                return True
        self.cut_by = "depth"
        return False
