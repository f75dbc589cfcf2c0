"""Breadth first over all states, so the first way found to break a rule is a shortest one."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

from ...shared.errors import SagalabError
from .model import Move, State, World
from .rules import Finding, Judge

_PROGRESS_STATES = 5000


@dataclass(frozen=True)
class Bounds:
    # Events in one ordering.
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
    """It does not look past a state that breaks a rule: what follows has the same cause."""

    def __init__(self, world: World, judge: Judge, bounds: Bounds, ignore: Collection[str]) -> None:
        self.found: dict[str, Found] = {}
        self.parents: dict[State, tuple[State, Move] | None] = {world.first: None}
        self.sound: list[State] = [world.first]
        self.depth = 0
        # The bound that ended the search early, if any did.
        self.cut_by: str | None = None
        self._world = world
        self._judge = judge
        self._bounds = bounds
        self._ignore = ignore

    def run(self, on_progress: Callable[[int], object] | None) -> None:
        begin = 0
        while begin < len(self.sound) and not self.cut_by:
            level, begin = range(begin, len(self.sound)), len(self.sound)
            for index in level:
                self._expand(self.sound[index])
                if self.cut_by:
                    return
                if on_progress and index % _PROGRESS_STATES == 0:
                    on_progress(len(self.parents))
            self.depth += begin < len(self.sound)

    def path(self, state: State) -> list[Move]:
        moves = []
        while parent := self.parents[state]:
            state, move = parent
            moves.append(move)
        return moves[::-1]

    def _expand(self, state: State) -> None:
        world, node = self._world, state[0]
        for move, (after, books, letters) in world.moves(state):
            if move[1] is None:
                findings = self._judge.of_turn(node, world.saga.turn(node, move[0]))
                if findings and self._breaks(findings, state, move):
                    continue
            reached = (after, books, letters & ~world.participants.books[books].answered)
            if reached in self.parents:
                continue
            if self.depth == self._bounds.depth or len(self.parents) == self._bounds.states:
                self.cut_by = "depth" if self.depth == self._bounds.depth else "states"
                return
            self.parents[reached] = (state, move)
            if not self._breaks(self._judge.of_state(reached), state, move):
                self.sound.append(reached)

    def _breaks(self, findings: list[Finding], state: State, move: Move) -> bool:
        findings = [finding for finding in findings if finding[0] not in self._ignore]
        for rule, detail in findings:
            if rule not in self.found:
                self.found[rule] = Found(detail, [*self.path(state), move])
        return bool(findings)


class Rescue:
    """Looks for a way to settle from each state, with no help from an operator."""

    def __init__(self, world: World, bounds: Bounds) -> None:
        self.cut_by: str | None = None
        self._world = world
        self._bounds = bounds
        self._states_left = 10 * bounds.states
        self._good: set[State] = set()
        self._bad: set[State] = set()

    def first_stuck(self, states: list[State]) -> State | None:
        stuck = None
        # Last first, so that each search soon meets a state that is known to be good.
        for state in reversed(states):
            if self._world.saga.nodes[state[0]].instance and self.is_stuck(self.worst_of(state)):
                stuck = state
        return stuck

    def worst_of(self, state: State) -> State:
        """Fewer letters leave fewer ways out, so losing them all covers every pattern of loss."""
        saga = self._world.saga
        letters = saga.inputs if self._bounds.losses else state[2] & ~saga.operator_inputs
        return (state[0], state[1], letters)

    def is_stuck(self, start: State) -> bool:
        """False too if a bound leaves it undecided."""
        if start in self._bad:
            return True
        nodes, seen, level = self._world.saga.nodes, {start}, [start]
        for _ in range(self._bounds.depth + 1):
            following = []
            for state in level:
                if nodes[state[0]].ended or self.worst_of(state) in self._good:
                    self._good.add(start)
                    return False
                if self._states_left <= 0:
                    self.cut_by = "states"
                    return False
                self._states_left -= 1
                for _, reached in self._world.moves(state):
                    if reached not in seen and reached not in self._bad:
                        seen.add(reached)
                        following.append(reached)
            if not (level := following):
                self._bad |= seen | {self.worst_of(state) for state in seen}
                return True
        self.cut_by = "depth"
        return False
