"""Random workflows, under random orders of replies, firings, messages and operators' words.

Set RANDOM_LIVES to run more of them.
"""

import itertools
import os
import random
from collections import Counter, defaultdict
from contextlib import suppress

from apps.workflows import HIRE, PRINT, TELL, Arrival, Permit, Thing

from sagalab.coordinator import Abort, Key, StepRefused, Workflow
from sagalab.coordinator.core.decide import decide
from sagalab.coordinator.core.state import SagaState, changes_in, changes_text
from sagalab.coordinator.processing import offline
from sagalab.coordinator.steps.call_table import stored_calls
from sagalab.coordinator.steps.calls import STEP_KINDS
from sagalab.coordinator.steps.moves import StepState
from sagalab.shared import Message, Question
from sagalab.shared.wire.messages import INQUIRE, is_undo_id, operation_id

LIVES = int(os.environ.get("RANDOM_LIVES", "60"))
KEYS = 3


class Plan(Message, type="plan"):
    seed: int


class Ask(Question[int], type="ask"):
    pass


async def follow(plan, flow, child):
    """The seed decides all that the function does."""
    numbers = itertools.count()

    def moves(dice, count, kinds):
        return [
            (kind, f"{kind}-{next(numbers)}", dice.randrange(1000))
            for kind in dice.choices(kinds, k=count)
        ]

    async def make(kind, key, n):
        timeout = "1m" if n % 3 else None
        match kind:
            case "step":
                on_timeout = "inquire" if n % 5 == 0 else "cancel"
                await flow.step(key, HIRE, Thing(), timeout=timeout, on_timeout=on_timeout)
            case "look":
                await flow.step(key, TELL, Thing(), harmless=True)
            case "final":
                await flow.step(key, PRINT, Thing(), point_of_no_return=True)
            case "child" if child:
                await flow.child(key, child, Plan(seed=n), timeout=None if n % 4 else "1h")
            case "claim":
                await flow.correlate(key, door=n % KEYS)
            case "notify":
                flow.notify(key, TELL, Thing())
            case "latest":
                await flow.latest(key, Permit)
            case "receive":
                if isinstance(news := await flow.receive(key, (Ask, Arrival), timeout="1h"), Ask):
                    flow.reply(news, n)
            case "commit":
                await flow.commit(key)
            case "all":
                await flow.all(map(run, branches[key]), limit=n % 3 or None)
            case "abort" if n % 3 == 0:
                raise Abort("enough")

    async def run(its_moves):
        for kind, key, n in its_moves:
            with suppress(*[StepRefused] * (n % 7 < 4)):
                await make(kind, key, n)

    dice = random.Random(plan.seed)
    plain = ["step", "step", "child", "child", "claim", "notify", "latest", "receive", "look"]
    own = moves(dice, dice.randint(1, 5), [*plain, "commit", "commit", "all", "final", "abort"])
    branches = {
        key: [moves(dice, 2, plain) for _ in range(3)] for kind, key, _ in own if kind == "all"
    }
    await run(own)
    if flow.round < 4 and dice.random() < 0.6:
        await flow.continue_as_new(Plan(seed=dice.randrange(10**6)))


def generation(name, child):
    class Generation(Workflow, type=name, version=1, timeout="2s"):
        request: Plan
        operations = (HIRE, PRINT, TELL)
        receives = (Permit, Arrival, Ask)
        children = (child,) if child else ()

        async def run(self, flow) -> None:
            await follow(self.request, flow, child)

    return Generation


CLASSES = {"leaf": generation("leaf", None)}
CLASSES["middle"] = generation("middle", CLASSES["leaf"])
CLASSES["root"] = generation("root", CLASSES["middle"])


class Life:
    """One workflow with its descendants and keys. Each saga is decided twice."""

    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        # How often a participant says just anything, and an operator too.
        self.wildness = dice.choice([0, 0.05, 0.12, 0.2])
        self.refusals = dice.choice([0, 0.1, 0.3])
        self.in_memory = defaultdict(SagaState)
        self.stored = defaultdict(SagaState)
        self.in_flight, self.commands, self.story = [], [], []
        self.answers, self.kept = {}, set()
        self.ids = itertools.count()
        self.send("root", "plan", "s", {"seed": seed})

    def send(self, saga_type, kind, saga_id, data, **more):
        message = offline.envelope(kind, saga_id, data, **more)
        self.in_flight.append((saga_type, message.model_copy(update={"id": str(next(self.ids))})))

    def deliver(self, saga_type, message):
        saga, saga_id, address = CLASSES[saga_type], message.subject, (saga_type, message.subject)
        now_us = offline.EPOCH_US + len(self.story)
        self.story.append(f"{saga_id} {message.type} {message.operationid or ''} {message.data}")
        stored = self.stored[address]
        named = stored.earlier.keys() & saga._earlier_parts_for(message)
        earlier = {name: stored.earlier[name] for name in named}
        read_back = SagaState(stored.instance, dict(sorted(stored.parts.items())), earlier)
        decision = decide(saga, saga_id, self.in_memory[address], message, now_us)
        status = decision.instance and decision.instance.standing.status
        sent = [command.type for command in decision.commands]
        self.story[-1] += f": {decision.verdict}, {status} {sent} {decision.note}"
        assert decide(saga, saga_id, read_back, message, now_us) == decision
        stored.apply(decision.instance, changes_in(changes_text(decision.changes)))
        if failure := decision.instance and decision.instance.failure:
            assert "its point of no return" in failure.error, failure.traceback
        for command in decision.commands:
            is_compensation = command.undoes and command.type != "key.release"
            assert not (is_compensation and command.undoes in self.kept)
            if command.to_saga:
                sent = command.envelope(saga_id, id=str(next(self.ids)), source="offline")
                self.in_flight.append((command.to_saga[0], sent))
            else:
                self.commands.append((*address, command))
                self.answer(*address, command)
        for step in stored_calls(stored.parts):
            if step.state is StepState.KEPT:
                self.kept.add(operation_id(*address, step.label))

    def answer(self, saga_type, saga_id, command, *, is_wild=False):
        name = command.data["command"] if command.type == INQUIRE else command.type
        operation = next(one for one in (HIRE, PRINT, TELL) if name in one.commands)
        if is_undo_id(command.operation_id):
            first = operation.undo_fenced if command.type == INQUIRE else operation.undone
        elif command.type == INQUIRE or self.dice.random() < self.refusals:
            first = operation.failed
        else:
            first = operation.succeeded
        reply, data = self.answers.setdefault(command.operation_id, first), {}
        if is_wild:
            reply = self.dice.choice(
                [*operation.replies, operation.rejected, *operation.replies[:2]]
            )
            if reply is operation.pending:
                data = self.dice.choice(
                    [{}, {"succeeded": True}, {"succeeded": True, "undone": True}]
                )
            elif reply is operation.undone and self.dice.random() < 0.3:
                data = {"nothing_to_undo": True}
        self.send(saga_type, reply.message_type, saga_id, data, operationid=command.operation_id)

    def fire(self, address, name):
        number = self.stored[address].arming_of(name).number
        self.send(address[0], name, address[1], {}, arming=number, sentus=1)

    def rule(self, address, step, outcome):
        data = {"step": step, "outcome": outcome, "evidence": str(next(self.ids))}
        result = {"value": None} if step.startswith("child") else {}
        self.send(address[0], "resolve", address[1], data | {"result": result})

    def workflows(self):
        return {
            address: state
            for address, state in self.stored.items()
            if state.has_started and not address[1].startswith("key@")
        }

    def has_ended(self):
        instance = self.stored["root", "s"].instance
        return instance and instance.ended

    def let_something_happen(self):
        dice = self.dice
        if self.in_flight and (dice.random() < 0.75 or not self.workflows()):
            index = dice.randrange(len(self.in_flight))
            is_repeated, is_lost = dice.random() < 0.1, self.story and dice.random() < 0.03
            delivery = self.in_flight[index] if is_repeated else self.in_flight.pop(index)
            return None if is_lost else self.deliver(*delivery)
        workflows = [*self.workflows().items()]
        weights = [1 if state.instance.ended else 5 for _, state in workflows]
        ((address, state),) = dice.choices(workflows, weights)
        (saga_type, saga_id), chance = address, dice.random()
        steps = [one for one in stored_calls(state.parts) if one.call.kind in STEP_KINDS]
        if chance < 2 * self.wildness and self.commands:
            own = [one for one in self.commands if one[:2] == address]
            self.answer(*dice.choice(own or self.commands), is_wild=True)
        elif chance < 4 * self.wildness and steps:
            step = dice.choice([one for one in steps if not one.is_clear] or steps)
            step = next((one for one in steps if one.disputed), step)
            self.rule(address, step.key, dice.choice(["succeeded", "failed", "confirmed"]))
        elif chance > 0.95:
            kind = dice.choice(["cancel", "retry", "saga.terminate"])
            self.send(saga_type, kind, saga_id, {} if kind == "retry" else {"reason": "why not"})
        elif chance > 0.8:
            recipient = dice.choice([saga_id, Key(door=dice.randrange(KEYS)).id])
            self.send(saga_type, dice.choice(["permit", "arrival", "ask"]), recipient, {})
        elif armed := sorted(state.deadlines()):
            name = dice.choice(armed)
            if not name.startswith("timeout") or dice.random() < 0.15:
                self.fire(address, name)

    def calm_down(self):
        """Every message arrives, and operators close whatever is left to them."""
        self.refusals = 0
        for turn in range(60):
            while self.in_flight:
                self.deliver(*self.in_flight.pop(0))
            busy = {
                address: state
                for address, state in self.workflows().items()
                if not state.instance.ended or state.deadlines()
            }
            if not busy:
                return
            if turn >= 10:
                self.send("root", "saga.terminate", "s", {"reason": "it is late"})
            for address, state in busy.items():
                for name in state.deadlines():
                    self.fire(address, name)
                for step in stored_calls(state.parts):
                    if step.disputed:
                        self.rule(address, step.key, self.dice.choice(["succeeded", "failed"]))
                    elif turn >= 5 and step.call.kind in STEP_KINDS and step.stands:
                        self.rule(address, step.key, "confirmed")
        raise AssertionError({address: state.instance.standing for address, state in busy.items()})


def live(seed):
    life = Life(seed)
    try:
        for _ in range(life.dice.choice([50, 150, 400])):
            life.let_something_happen()
            if life.has_ended() and life.dice.random() < 0.03:
                break
        life.calm_down()
    except Exception as error:
        error.add_note("\n".join([f"the life with the seed {seed}:", *life.story]))
        raise
    return life


def test_no_order_of_events_stalls_a_workflow_changes_with_the_cache_or_undoes_what_is_kept():
    endings = Counter(
        (state.instance.standing.status, state.instance.round > 1)
        for seed in range(LIVES)
        for state in live(seed).workflows().values()
    )
    assert len(endings) == 6, "each ending must occur, in a first round and in a later one"
