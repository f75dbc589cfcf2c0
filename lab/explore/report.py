"""Runs the searches, and says what came of them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from ...coordinator import Saga
from ...shared.errors import SagalabError, suggest
from .counterexample import Violation, replay
from .diagram import draw
from .model import State, World
from .rules import RULES, Invariant, Judge, name_of
from .saga_model import EARLY_MAX
from .search import Bounds, Rescue, Search


@dataclass(frozen=True)
class Report:
    saga: type[Saga]
    bounds: Bounds
    rules: list[str]
    states: int
    # The most events that it took to reach a state.
    depth: int
    # "depth" or "states", if that bound was met while there was more to see.
    cut_by: str | None
    # The shortest counterexample to each broken rule, shortest first.
    violations: list[Violation]
    endings: list[str]
    # The messages for which there is no example, each with how to give one.
    unexplored: dict[str, str]
    diagram: str

    @property
    def exhausted(self) -> bool:
        return self.cut_by is None

    def check(self, *, exhaustive: bool = True) -> None:
        """For a test: fail on a violation and, if it must be `exhaustive`, on anything unseen."""
        __tracebackhide__ = True
        problems = [str(violation) for violation in self.violations]
        if exhaustive and not problems:
            problems = self.gaps()
        if problems:
            raise AssertionError("\n\n".join(problems))

    def gaps(self) -> list[str]:
        gaps = [f"{kind} was not explored: {why}" for kind, why in self.unexplored.items()]
        if self.cut_by:
            bound = getattr(self.bounds, self.cut_by)
            gaps.append(f"not exhausted: the bound on {self.cut_by} ({bound:,}) ended the search")
        return gaps

    def as_json(self) -> dict[str, Any]:
        return {
            "saga": self.saga.definition.type,
            "states": self.states,
            "depth": self.depth,
            "exhausted": self.exhausted,
            "bounds": asdict(self.bounds) | {"early": EARLY_MAX},
            "rules": self.rules,
            "endings": self.endings,
            "unexplored": self.unexplored,
            "violations": [
                {"rule": v.rule, "events": v.events, "detail": v.detail, "story": v.story}
                for v in self.violations
            ],
        }


def explore(
    saga: type[Saga],
    *,
    invariants: Sequence[Invariant] = (),
    ignore: Collection[str] = (),
    bounds: Bounds | None = None,
    on_progress: Callable[[int], object] | None = None,
) -> Report:
    """Check every ordering within the bounds. `ignore` names built-in rules to leave out."""
    for rule in ignore:
        if rule not in RULES:
            raise SagalabError(f"there is no rule {rule!r}; {suggest(rule, RULES)}")
    bounds, heeded = bounds or Bounds(), set[str]()
    while True:
        world = World(saga, bounds.refusals, heeded)
        search = Search(world, Judge(world, invariants), bounds, ignore)
        search.run(on_progress)
        diagram = draw(entry for turn in world.saga.turns.values() for entry in turn.entries)
        rescue = Rescue(world, bounds)
        stuck = None if "cannot-settle" in ignore else rescue.first_stuck(search.sound)
        if not (missed := world.muted_in_error()):
            break
        heeded |= missed

    violations = [replay(world, rule, *found) for rule, found in search.found.items()]
    if stuck:
        violations.append(_tell_stuck(world, search, rescue, stuck))
    reached = (world.saga.nodes[node].instance for node in {state[0] for state in search.parents})
    endings = sorted({one.standing.status for one in reached if one and one.ended})
    saw_all = not (search.cut_by or search.found or world.saga.unexplored)
    if saw_all and set(endings) <= {"cancelled"} and "completion-unreachable" not in ignore:
        violations.append(Violation("completion-unreachable", "no ordering completes it"))
    return Report(
        saga=saga,
        bounds=bounds,
        rules=[*(rule for rule in RULES if rule not in ignore), *map(name_of, invariants)],
        states=len(search.parents),
        depth=search.depth,
        cut_by=search.cut_by or rescue.cut_by,
        violations=sorted(violations, key=lambda one: (not one.beats, len(one.story))),
        endings=endings,
        unexplored=world.saga.unexplored,
        diagram=diagram,
    )


def _tell_stuck(world: World, search: Search, rescue: Rescue, state: State) -> Violation:
    """It loses no more letters than it takes."""
    node, books, letters = rescue.worst_of(state)
    instance = world.saga.nodes[node].instance
    assert instance, "a saga that has not started is not stuck"
    detail = f"it is {instance.standing.status}, and nothing that can still happen settles it"
    violation, lost = replay(world, "cannot-settle", detail, search.path(state)), []
    for letter in violation.in_flight:
        if rescue.is_stuck((node, books, letters | world.post.bit(letter))):
            letters |= world.post.bit(letter)
        else:
            lost.append(letter)
    return replace(violation, lost=tuple(lost))
