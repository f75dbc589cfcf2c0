"""Explores a saga, and reports the result."""

import inspect
import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ...coordinator import Saga
from ...shared.errors import SagalabError, suggest
from ...shared.values import Json
from .answer_order import ORDERS_MAX
from .checking import Checking
from .counterexample import Violation
from .coverage import unexplored_inputs, unreached_declarations, unreached_lines
from .diagram import draw
from .reductions import Reduction, default_reductions, named, sound_for
from .rules import RULES, WORKFLOW_RULES, Invariant, name_of
from .saga_model import EARLY_MAX
from .search import Bounds

_PLAYABLE_STATES_MAX = 100_000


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
    # The reductions that the search has used.
    reductions: list[str] = field(default_factory=list)
    # What a workflow can return.
    results: list[Any] = field(default_factory=list)
    # The `saga`, `request` and `states` of each child that was checked on its own. Those states
    # are part of `states`.
    children: list[Json] = field(default_factory=list)
    # Whether a round past the bound would have begun in a state that no earlier round began in.
    has_more_rounds: bool = False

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
            "has_more_rounds": self.has_more_rounds,
            "bounds": asdict(self.bounds) | {"early": EARLY_MAX},
            "rules": self.rules,
            "reductions": self.reductions,
            "children": self.children,
            "endings": self.endings,
            "results": self.results,
            "unexplored": self.unexplored,
            "unreached": self.unreached,
            "violations": [
                {
                    "rule": v.rule,
                    "events": v.events,
                    "detail": v.detail,
                    "story": v.story,
                    "examples": v.examples,
                    "child": v.child,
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
    reductions: Collection[str] | None = None,
) -> Report:
    """Check every ordering within the bounds. `ignore` names built-in rules to leave out.

    `reductions` names those that the search may use, in place of the default ones.
    """
    known = RULES | WORKFLOW_RULES
    for rule in ignore:
        if rule not in known:
            raise SagalabError(f"there is no rule {rule!r}; {suggest(rule, known)}")
    for invariant in invariants:
        if inspect.iscoroutinefunction(invariant) or inspect.isgeneratorfunction(invariant):
            raise SagalabError(
                f"the invariant {name_of(invariant)} would never run: it must be a plain function"
            )
    bounds = bounds or Bounds()
    wanted = default_reductions(saga) if reductions is None else named(reductions)
    sound = wanted & sound_for(saga, ignore)
    checking = Checking(saga, sound, bounds, invariants, ignore, on_progress)
    root, explorations = checking.root, checking.explorations
    models, family = [one.model for one in explorations], root.model.family

    reached = {state[0] for state in root.search.parents}
    ends = [end for number in reached if (end := family.state_of(number, family.root)).ended]
    endings = sorted({end.instance.standing.status for end in ends if end.instance})
    completed = [
        end for end in ends if end.instance and end.instance.standing.status == "completed"
    ]
    returned = [end.workflow.function.result for end in completed if end.workflow]
    results = {json.dumps(result and result["value"]) for result in returned}
    ran_to_the_end = all(one.ran_to_the_end for one in explorations)
    unexplored = unexplored_inputs(models)
    violations = checking.violations()
    saw_all = ran_to_the_end and not unexplored
    succeeds = root.search.has_continued or set(endings) - {"cancelled", "terminated"}
    if saw_all and not succeeds and "completion-unreachable" not in ignore:
        violations.append(Violation("completion-unreachable", "no ordering completes it"))
    if ran_to_the_end:
        unexplored |= unreached_declarations(models)
    if any(one.checker.orders and one.checker.orders.gave_up for one in explorations):
        unexplored["order-dependent"] = f"its answers can come in more than {ORDERS_MAX:,} orders"
    rules = known if saga.definition.is_workflow else RULES
    cuts = (search.cut_by for one in explorations for search in (one.search, one.settlement))
    return Report(
        saga=saga,
        bounds=bounds,
        rules=[*(rule for rule in rules if rule not in ignore), *map(name_of, invariants)],
        states=sum(len(one.search.parents) for one in explorations),
        depth=max(one.search.depth for one in explorations),
        cut_by=next(filter(None, cuts), None),
        violations=violations,
        endings=endings,
        unexplored=unexplored,
        unreached=unreached_lines(models) if ran_to_the_end else [],
        diagram=draw(root.entries, is_workflow=saga.definition.is_workflow),
        reductions=[one.value for one in Reduction if one in checking.reductions],
        results=[json.loads(result) for result in sorted(results)],
        children=[
            {
                "saga": check.child.definition.type,
                "request": json.loads(check.request),
                "states": len(check.exploration.search.parents),
            }
            for check in checking.children.done.values()
        ],
        has_more_rounds=any(model.round_starts.is_limited for model in models),
    )


def playable(
    report: Report, violation: Violation, invariants: Sequence[Invariant] = ()
) -> Violation | None:
    """The violation with a counterexample that a scenario can arrange, searched anew if need be.

    None if it has a stand-in, and a bound ends the search of the whole family too early.
    """

    def search(reductions: frozenset[Reduction], refusals: int) -> Violation | None:
        others = (RULES | WORKFLOW_RULES).keys() - {violation.rule}
        states = min(report.bounds.states, _PLAYABLE_STATES_MAX)
        bounds = replace(report.bounds, states=states, refusals=refusals)
        found = Checking(report.saga, reductions, bounds, invariants, others, until=violation.rule)
        return next((one for one in found.violations() if one.rule == violation.rule), None)

    reductions = named(report.reductions) - {Reduction.CHILD_CONTRACT}
    real = search(reductions, report.bounds.refusals) if violation.has_stand_in else violation
    if real and real.ambiguous_refusals():
        return search(reductions, 0) or real
    return real
