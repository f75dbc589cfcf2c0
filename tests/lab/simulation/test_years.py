"""Memberships that live for years amid faults. Each member's statement is known beforehand."""

import sqlite3
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass, field
from datetime import timedelta
from random import Random

import pytest
from apps.memberships import (
    PRICES_CENTS,
    ChangePlan,
    Leave,
    Membership,
    Terms,
    app,
    price_cents,
    released_as,
)

from sagalab.coordinator import QuestionUnanswered
from sagalab.lab.simulation import simulate
from sagalab.lab.simulation.world import BEGINS

DAY, MONTH = timedelta(days=1), timedelta(days=30)
# Bills fall due on the first days of a month. By this day, every second try has been made too.
QUIET_DAY = 25
PROCESSES = ("coordinator-1", "coordinator-2", "billing", "boxes", "broker")
FAULTS = [
    {"do": "drop", "on": "*", "probability": 0.01},
    {"do": "delay", "on": "*", "probability": 0.02, "by": "200ms", "jitter": "1s"},
    {"do": "duplicate", "on": "*", "probability": 0.05, "by": "300ms"},
]
# The status with which each leaves a membership.
ENDINGS = {
    "cancelled before its box": "cancelled",
    "cancelled after its box": "cancelled",
    "declined for good": "cancelled",
    "sold out": "cancelled",
    "terminated before its box": "terminated",
    "left": "completed",
}


@dataclass
class Member:
    id: str
    day: int
    ending: str | None
    rounds: int
    plan: str = "small"
    # What billing must have entered in the end, in order.
    statement: list = field(default_factory=list)
    # The id of each question, with it and its answer.
    answers: dict = field(default_factory=dict)

    def operation_id(self, key, round):
        return f"monthly-box/{self.id}/{key}" + (f"@r{round}" if round > 1 else "")


class Years:
    """An agenda of what befalls the members, drawn from a seed."""

    def __init__(self, members, months, days, seed):
        self.dice, self.months = Random(seed), months
        self.agenda, self.refused, self.counts, self.members = [], [], Counter(), []
        endings = [*ENDINGS] * max(1, members // 20)
        for number in range(members):
            ending = endings[number] if number < len(endings) else None
            rounds = self.dice.randint(2, months) if ending else months
            self.members.append(Member(f"m-{number}", number % days, ending, rounds))
            self.draw_life(self.members[-1])
        for round in range(1, months + 1):
            amid_bills = timedelta(milliseconds=self.dice.uniform(0, 30))
            if round > 1:
                when = self.due(round, self.dice.randrange(days)) + amid_bills
                self.at(when, self.crash, self.dice.choice(PROCESSES))
            if self.version(round + 1) > self.version(round) and round < months:
                self.at(self.due(round, QUIET_DAY - 1), self.deploy, self.version(round + 1))
            if round % 12 == 0 or round == months:
                self.at(self.due(round, QUIET_DAY + 1), self.audit)

    def version(self, round):
        return 1 + 3 * (round - 1) // self.months

    def due(self, round, day):
        return BEGINS + (round - 1) * MONTH + day * DAY + timedelta(hours=1)

    def at(self, when, action, *arguments):
        self.agenda.append((when, action, arguments))

    def draw_life(self, member):
        self.at(self.due(1, member.day), self.join, member)
        for round in range(1, member.rounds + 1):
            ending = member.ending if round == member.rounds else None
            version, key = self.version(round), "bill"
            if ending == "declined for good":
                self.refused += [member.operation_id(one, round) for one in ("bill", "bill-again")]
                return
            if version > 1 and not ending and self.dice.random() < 1.5 / self.months:
                self.refused.append(member.operation_id("bill", round))
                self.counts["second tries"] += 1
                key = "bill-again"
            bill = member.operation_id(key, round), price_cents(member.plan, version)
            member.statement.append(("bill", *bill))
            if ending:
                self.draw_ending(member, bill)
            elif self.dice.random() < 2 / self.months:
                member.plan = self.dice.choice([*PRICES_CENTS.keys() - {member.plan}])
                quote = price_cents(member.plan, version)
                self.at(self.due(round, QUIET_DAY), self.change_plan, member, member.plan, quote)

    def draw_ending(self, member, bill):
        ending, due = member.ending, self.due(member.rounds, member.day)
        if ending == "sold out":
            self.refused.append(member.operation_id("box", member.rounds))
        elif ending.endswith("before its box"):
            self.at(due - timedelta(minutes=1), self.lose_box, member)
            self.at(due + timedelta(minutes=5), self.end, member)
        else:
            self.at(self.due(member.rounds, QUIET_DAY), self.end, member)
        if ending in ("sold out", "cancelled before its box"):
            member.statement.append(("credit", *bill))

    async def story(self, lab):
        for when, action, arguments in sorted(self.agenda, key=lambda entry: entry[0]):
            if when > lab.now:
                await lab.advance(when - lab.now)
            await action(lab, *arguments)
            self.counts[action.__name__] += 1
        for member in self.members:
            await self.check(lab, member)

    async def join(self, lab, member):
        terms = Terms(next_due=self.due(2, member.day))
        await lab.client.start(Membership, terms, id=member.id, timeout_s=None)

    async def change_plan(self, lab, member, plan, quote_cents):
        question, message_id = ChangePlan(plan=plan), f"change-{len(member.answers)}"
        answer = await ask(lab, member, question, message_id)
        assert answer.amount_cents == quote_cents
        member.answers[message_id] = question, answer

    async def lose_box(self, lab, member):
        await lab.fault({"do": "drop", "on": "send-box", "saga": member.id, "for": "10m"})

    async def end(self, lab, member):
        if member.ending == "left":
            receipt = await lab.client.send(Membership, member.id, Leave())
        elif member.ending.startswith("terminated"):
            receipt = await lab.client.terminate(Membership, member.id, "fraud")
        else:
            receipt = await lab.client.cancel(Membership, member.id)
        assert receipt.accepted, receipt

    async def crash(self, lab, process):
        await lab.crash(process)

    async def deploy(self, lab, version):
        await lab.deploy([released_as(version)])

    async def audit(self, lab):
        audit = await lab.audit()
        assert (audit["verdict"], audit["violations"]) == ("pass", [])
        assert audit["open"] >= sum(not member.ending for member in self.members) > 0

    async def check(self, lab, member):
        saga = await lab.client.get(Membership, member.id)
        status = ENDINGS.get(member.ending, "pending")
        assert (saga.status, saga.round, saga.escalated) == (status, member.rounds, False), member
        for message_id, (question, answer) in member.answers.items():
            assert await ask(lab, member, question, message_id) == answer
        if member.ending:
            with pytest.raises(QuestionUnanswered, match=status):
                await ask(lab, member, ChangePlan(), "too-late")


def ask(lab, member, question, message_id):
    return lab.client.ask(Membership, member.id, question, message_id=message_id, timeout_s=None)


def statements(directory):
    found = defaultdict(list)
    with closing(sqlite3.connect(directory / "billing.db")) as db:
        for entry in db.execute("SELECT kind, operation_id, amount_cents FROM entries"):
            found[entry[1].split("/")[1]].append(entry)
    return found


@pytest.mark.parametrize(
    ("members", "months", "days"),
    [(9, 6, 2), pytest.param(200, 37, 10, marks=[pytest.mark.slow, pytest.mark.timeout(3600)])],
)
def test_each_month_is_charged_once_and_a_cancel_refunds_only_its_own(
    members, months, days, tmp_path
):
    years = Years(members, months, days, seed=1)
    simulate(
        app,
        years.story,
        faults=FAULTS,
        options={"refused": years.refused},
        coordinators=2,
        directory=tmp_path,
    )
    found = statements(tmp_path)
    assert found == {member.id: member.statement for member in years.members}
    assert years.counts["deploy"] == 2 and years.counts["second tries"]
    assert years.counts["change_plan"]
    print(years.counts, Counter(kind for entries in found.values() for kind, *_ in entries))
