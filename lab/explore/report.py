"""Runs the safety and settlement searches, and reports their result."""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ...coordinator import Saga
from ...shared.errors import SagalabError, suggest
from .counterexample import Violation, build_violation
from .coverage import unreached_declarations, unreached_lines
from .diagram import draw
from .model import Model, State
from .rules import RULES, Checker, Invariant, name_of
from .saga_model import EARLY_MAX
from .search import Bounds, Search, SettlementSearch


@dataclass(frozen=True)
class Report:
    saga: type[Saga]
    bounds: Bounds
    rules: list[str]
    states: int
    # The greatest number of events that was needed to reach a state.
    depth: int
    # "depth" or "states" if that bound stopped the search before it had seen every state.
    cut_by: str | None
    # The shortest counterexample to each broken rule, shortest first.
    violations: list[Violation]
    endings: list[str]
    # The messages, examples, operations and deadlines that went unused, each with the reason.
    unexplored: dict[str, str]
    diagram: str
    # The lines of the saga's own methods that no ordering runs. They are looked for only if no
    # bound and no violation cut the search short.
    unreached: list[str] = field(default_factory=list)

    @property
    def exhausted(self) -> bool:
        return self.cut_by is None and not self.unexplored

    def check(self, *, exhaustive: bool = True, every_line: bool = False) -> None:
        """Fail a test on a violation.

        `exhaustive` also fails it if the search was not exhausted, and `every_line` if no ordering
        runs some line of the saga's own methods.
        """
        __tracebackhide__ = True
        problems = [str(violation) for violation in self.violations]
        if (exhaustive or every_line) and not problems:
            problems = self.gaps()
        if every_line:
            problems += [f"no ordering runs {lines}" for lines in self.unreached]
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
            "unreached": self.unreached,
            "violations": [
                {
                    "rule": v.rule,
                    "events": v.events,
                    "detail": v.detail,
                    "story": v.story,
                    "examples": v.examples,
                }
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
    for invariant in invariants:
        if inspect.iscoroutinefunction(invariant) or inspect.isgeneratorfunction(invariant):
            raise SagalabError(
                f"the invariant {name_of(invariant)} would never run: it must be a plain function"
            )
    bounds, included = bounds or Bounds(), set[str]()
    while True:
        model = Model(saga, bounds.refusals, included)
        search = Search(model, Checker(model, invariants), bounds, ignore)
        search.run(on_progress)
        diagram = draw(
            entry for transition in model.saga.transitions.values() for entry in transition.entries
        )
        settlement = SettlementSearch(model, bounds)
        stuck = None if "cannot-settle" in ignore else settlement.first_stuck(search.safe)
        if not (missed := model.wrongly_omitted()):
            break
        included |= missed

    violations = [build_violation(model, rule, *found) for rule, found in search.found.items()]
    if stuck:
        violations.append(_stuck_violation(model, search, settlement, stuck))
    reached = (
        model.saga.states[saga_state].instance
        for saga_state in {state[0] for state in search.parents}
    )
    endings = sorted({one.standing.status for one in reached if one and one.ended})
    ran_to_the_end = not (search.cut_by or search.found)
    unexplored = model.saga.unexplored | (unreached_declarations(model) if ran_to_the_end else {})
    saw_all = ran_to_the_end and not model.saga.unexplored
    if saw_all and set(endings) <= {"cancelled"} and "completion-unreachable" not in ignore:
        violations.append(Violation("completion-unreachable", "no ordering completes it"))
    return Report(
        saga=saga,
        bounds=bounds,
        rules=[*(rule for rule in RULES if rule not in ignore), *map(name_of, invariants)],
        states=len(search.parents),
        depth=search.depth,
        cut_by=search.cut_by or settlement.cut_by,
        violations=sorted(violations, key=lambda one: (not one.trace, len(one.story))),
        endings=endings,
        unexplored=unexplored,
        unreached=unreached_lines(model) if ran_to_the_end else [],
        diagram=diagram,
    )


def _stuck_violation(
    model: Model, search: Search, settlement: SettlementSearch, state: State
) -> Violation:
    """The counterexample to `cannot-settle`, with only the losses that it needs."""
    saga_state, participant_state, triggers = settlement.after_losses(state)
    instance = model.saga.states[saga_state].instance
    assert instance, "a saga that has not started is not stuck"
    detail = f"it is {instance.standing.status}, and nothing that can still happen settles it"
    violation, lost = build_violation(model, "cannot-settle", detail, search.path(state)), []
    for trigger in violation.in_flight:
        if settlement.is_stuck(
            (saga_state, participant_state, triggers | model.network.bit(trigger))
        ):
            triggers |= model.network.bit(trigger)
        else:
            lost.append(trigger)
    return replace(violation, lost=tuple(lost))
