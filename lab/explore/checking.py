"""Runs the searches for a saga and for its children, again if a reduction proves not to hold."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from ...coordinator import Saga
from ...coordinator.processing import offline
from .child_contract import ChildChecks
from .counterexample import Violation, build_violation
from .model import Model, State
from .partial_order import PartialOrder
from .reductions import NotReducible, Reduction
from .rules import Invariant, RuleChecker
from .saga_model import Role
from .search import Bounds, Exploration, Search, SettlementSearch


class Checking:
    """With `until`, it stops as soon as that rule is broken."""

    def __init__(
        self,
        saga: type[Saga],
        reductions: frozenset[Reduction],
        bounds: Bounds,
        invariants: Sequence[Invariant] = (),
        ignore: Collection[str] = (),
        on_progress: Callable[[int], object] | None = None,
        until: str | None = None,
    ) -> None:
        self.reductions = reductions
        self._bounds = bounds
        self._invariants = invariants
        self._ignore = ignore
        self._on_progress = on_progress
        self._until = until
        while True:
            self.children = ChildChecks(self._explore)
            try:
                self.root = self._explore(saga, offline.example_id(saga), Role.ROOT)
                return
            except NotReducible as error:
                assert self.reductions & error.reductions, "only a reduction in use can fail"
                self.reductions -= error.reductions

    @property
    def explorations(self) -> list[Exploration]:
        return [self.root, *(check.exploration for check in self.children.done.values())]

    def violations(self) -> list[Violation]:
        """The shortest counterexample to each broken rule, shortest first."""
        found = _violations(self.root)
        for check in self.children.done.values():
            child = check.child.definition.type
            found += [replace(one, child=child) for one in _violations(check.exploration)]
        shortest: dict[str, Violation] = {}
        for violation in sorted(found, key=lambda one: len(one.story)):
            shortest.setdefault(violation.rule, violation)
        return list(shortest.values())

    def _explore(self, saga: type[Saga], saga_id: str, role: Role) -> Exploration:
        bounds, included = self._bounds, set[str]()
        invariants = self._invariants if role is Role.ROOT else ()
        while True:
            model = Model(
                saga,
                saga_id,
                role,
                refusals=bounds.refusals,
                rounds=bounds.rounds,
                reductions=self.reductions,
                included=included,
                child_contract=self.children.answers,
            )
            order = PartialOrder(model, has_invariants=bool(invariants))
            checker = RuleChecker(model, invariants, self._ignore)
            search = Search(model, order, checker, bounds, self._ignore)
            search.run(self._on_progress, self._until)
            transitions = model.family.root.transitions.values()
            entries = [entry for transition in transitions for entry in transition.entries]
            settlement, stuck = SettlementSearch(model, order, bounds), None
            if self._until in search.found:
                return Exploration(model, checker, search, settlement, stuck, entries)
            if "cannot-settle" not in self._ignore and not self._lacks_results():
                stuck = settlement.first_stuck(search.safe)
            if not (missed := model.wrongly_omitted()):
                return Exploration(model, checker, search, settlement, stuck, entries)
            included |= missed

    def _lacks_results(self) -> bool:
        """A child's search that stopped before any result would make its parent look stuck."""
        return any(
            not (check.answers.results or check.exploration.ran_to_the_end)
            for check in self.children.done.values()
        )


def _violations(exploration: Exploration) -> list[Violation]:
    found = exploration.search.found.items()
    violations = [build_violation(exploration.model, rule, *one) for rule, one in found]
    if exploration.stuck:
        violations.append(_stuck_violation(exploration, exploration.stuck))
    return violations


def _stuck_violation(exploration: Exploration, state: State) -> Violation:
    """The counterexample to `cannot-settle`, with only the losses that it needs."""
    model, settlement = exploration.model, exploration.settlement
    family_state, participant_state, triggers = settlement.after_losses(state)
    member, stuck = [pair for pair in model.family.started(family_state) if not pair[1].ended][-1]
    assert stuck.instance
    who = "it" if member.role is Role.ROOT else member.title
    detail = (
        f"{who} is {stuck.instance.standing.status}, and nothing that can still happen settles it"
    )
    if stuck.workflow and stuck.workflow.inbox.waits:
        detail += "; each example in `example_events` is one message, so list one for each receive"
    violation = build_violation(model, "cannot-settle", detail, exploration.search.path(state))
    lost = []
    for trigger in violation.in_flight:
        if settlement.is_stuck(
            (family_state, participant_state, triggers | model.network.bit(trigger))
        ):
            triggers |= model.network.bit(trigger)
        else:
            lost.append(trigger)
    return replace(violation, lost=tuple(lost))
