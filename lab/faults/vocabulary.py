"""The names that a lab's fault rules can use. A rule that can match nothing is an error."""

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from ...coordinator.core.deadline_names import declared_deadlines
from ...coordinator.core.definition import STEP_TIMEOUT_PREFIX, TIMER_PREFIX
from ...coordinator.core.schedule_saga import schedule_saga_of
from ...coordinator.workflows.business_keys import CLAIM
from ...shared.errors import SagalabError, suggest
from ...shared.faults.rules import BROKER_FAULTS, SIMULATED_FAULTS, Rule
from ...shared.wire.messages import INQUIRE, OPERATION_REJECTED
from ..app import App

# For `wipe` and `restore`: a coordinator that does not hold the lease.
FOLLOWER = "follower"
# A pattern for the deadline of a workflow's call. Only running the function shows which keys exist.
_KEYED_DEADLINE = re.compile(
    rf"({re.escape(STEP_TIMEOUT_PREFIX)}|{re.escape(TIMER_PREFIX)})[][!*?A-Za-z0-9._-]+"
)


class Vocabulary:
    def __init__(self, app: App, saga_types: Collection[str], processes: Iterable[str]) -> None:
        definitions = [app.sagas[saga_type].definition for saga_type in saga_types]
        operations = app.operations(saga_types)
        self.processes = {"coordinator", "broker", *processes}
        self.saga_types = set(saga_types)
        self.parent_types = {definition.type for definition in definitions if definition.children}
        self.streams = {*saga_types, *(operation.participant for operation in operations)}
        self.commands = {command for operation in operations for command in operation.commands}
        self.outcomes = {r.message_type for op in operations for r in (op.succeeded, op.failed)}
        self.handled = {
            name for d in definitions for name in (*d.handlers, *d.internal, *declared_deadlines(d))
        }
        self._has_workflows = any(definition.is_workflow for definition in definitions)
        if self._has_workflows:
            self.handled.update(CLAIM.commands)
        if app.schedules:
            schedule = schedule_saga_of("", 1).definition
            self.handled.update(schedule.handlers, schedule.deadlines)
        replies = {reply.message_type for operation in operations for reply in operation.replies}
        self.messages = self.commands | self.handled | replies | {INQUIRE, OPERATION_REJECTED}
        self._calling_out = {
            name
            for name, participant in app.participants.items()
            if any(handler.is_external for handler in participant.handlers.values())
        }
        self._ours = {
            *app.participants,
            *(p for p in self.processes if p.startswith("coordinator")),
        }

    def check(self, rule: Rule) -> Rule:
        """The rule, with its names in the case that the contracts use."""
        kind, choices = {
            "decline": ("command", self.commands),
            "slow": ("command", self.commands),
            "contradict": ("outcome", self.outcomes),
            "raise": ("event that a saga handles", self.handled),
            "hang": ("event that a saga handles", self.handled),
        }.get(rule.do, ("message", self.messages))
        spelled, saga_type = {}, rule.type
        if rule.on is not None and rule.do == "repartition":
            spelled["on"] = saga_type = rule.on.lower()
        elif rule.on is not None:
            spelled["on"] = self._spell("on", rule.on, kind, choices)
        if rule.until is not None:
            spelled["until"] = self._spell("until", rule.until, "message", self.messages)
        for kind, name, known in (
            ("saga type", saga_type, self.saga_types),
            ("stream", rule.stream, self.streams),
        ):
            if name is not None and name not in known:
                raise SagalabError(f"there is no {kind} {name!r}; {suggest(name, known)}")
        if rule.do in ("wipe", "restore"):
            nodes = {FOLLOWER, *(p for p in self.processes if p.startswith("coordinator"))}
            if rule.process not in nodes:
                hint = suggest(str(rule.process), nodes)
                raise SagalabError(f"only a coordinator's directory can be replaced; {hint}")
        elif rule.process is not None and rule.process not in self.processes:
            hint = suggest(rule.process, self.processes)
            raise SagalabError(f"there is no process {rule.process!r}; {hint}")
        if rule.do == "partition" and str(rule.process).startswith("broker-"):
            raise SagalabError("one node of the broker cannot be cut off; pause or crash it")
        if rule.do == "fail-disk" and rule.process not in self._ours:
            raise SagalabError(f"the lab cannot make the disk of {rule.process} fail")
        if rule.fails_reads and not str(rule.process).startswith("coordinator"):
            raise SagalabError("`probability` makes reads fail, which works only on a coordinator")
        if rule.point and rule.process not in self._ours:
            raise SagalabError(f"{rule.process} has no crash points; give `at` a time")
        if rule.point == "after-gateway" and rule.process not in self._calling_out:
            raise SagalabError(f"{rule.process} calls no gateway, so it has no point after-gateway")
        return rule.model_copy(update=spelled)

    def _spell(self, key: str, pattern: str, kind: str, choices: set[str]) -> str:
        takes_deadlines = choices is self.messages or choices is self.handled
        if self._has_workflows and takes_deadlines and _KEYED_DEADLINE.fullmatch(pattern):
            return pattern
        by_lower_case = {choice.lower(): choice for choice in choices}
        for spelling in (pattern, by_lower_case.get(pattern.lower(), pattern.lower())):
            if any(fnmatchcase(choice, spelling) for choice in choices):
                return spelling
        raise SagalabError(f"`{key}` = {pattern!r} matches no {kind}; {suggest(pattern, choices)}")


def check_lab_allows(
    rule: Rule,
    *,
    own_broker: bool,
    has_followers: bool,
    is_simulated: bool = False,
    brokers: int = 1,
) -> None:
    if rule.do in SIMULATED_FAULTS:
        if not is_simulated:
            raise SagalabError(f"{rule.do} works only in a run with --simulate")
        if brokers > 1 and (rule.do in BROKER_FAULTS or str(rule.process).startswith("broker")):
            raise SagalabError(f"{rule.do} strikes a single broker; in a cluster, crash a node")
    if rule.needs_own_broker and not own_broker:
        raise SagalabError(f"{rule.do} {rule.target} needs the lab's own broker")
    if rule.process == FOLLOWER and rule.do in ("wipe", "restore") and not has_followers:
        raise SagalabError(
            f"{rule.do} needs a follower to strike: give [processes] coordinators = 2 or more "
            'and stores = "separate"'
        )
