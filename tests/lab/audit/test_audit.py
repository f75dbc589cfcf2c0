"""Each rule of the audit, on claims and ledgers written out by hand."""

import pytest

from sagalab.lab.audit.rules import Ledgers, judge

CHARGE, RESERVE = "purchase/p-1/payment", "purchase/p-1/reservation"
CHARGED, REFUNDED = (CHARGE, "charge", 2500, None, 0), (CHARGE, "refund", 2500, None, 0)
RESERVED, RELEASED = (RESERVE, "reserve", None, 1, 0), (RESERVE, "release", None, 1, 0)
COMMANDS = {
    CHARGE: {"to": "payment", "type": "charge", "data": {"amount_cents": 2500}},
    RESERVE: {"to": "reservation", "type": "reserve", "data": {"quantity": 1}},
}


def claims(status, *, head=5, harmless=False, **changes):
    steps = {
        name: {"participant": name, "command": command, "harmless": harmless, "since_us": 0}
        for name, command in (("payment", "charge"), ("reservation", "reserve"))
    }
    saga = {
        "head": head,
        "since_us": 1,
        "status": status,
        "settled": status != "pending",
        "commands": COMMANDS,
    }
    sagas = {"p-1": saga} if status else {}
    found = {"sagas": sagas, "steps": steps, "replaying": False, "generation": 0}
    return {"purchase": found | changes}


def books(*effects, charge="succeeded", broken=(), lists_charges=True):
    def of(operation, state, undo):
        return {
            "effects": [effect for effect in effects if effect[0] == operation],
            "undoes": {undo: COMMANDS[operation]["type"]},
            "operations": {operation: ("", state)} if state else {},
            "broken": [],
        }

    payment = of(CHARGE, charge, "refund") | ({} if lists_charges else {"effects": None})
    reservation = of(RESERVE, "succeeded", "release") | {"broken": broken}
    return Ledgers({"payment": payment, "reservation": reservation})


def audit(before, ledgers, after=None, accepted=()):
    return judge(before, ledgers, after or before, set(accepted), {})


@pytest.mark.parametrize(
    ("claimed", "ledgers"),
    [
        (claims("completed"), books(CHARGED, RESERVED)),
        (claims("cancelled"), books(CHARGED, REFUNDED, RESERVED, RELEASED)),
        (claims("cancelled"), books(charge="fenced")),
        (claims("cancelled"), books(charge="failed")),
        (claims("cancelled", harmless=True), books(RESERVED, charge=None)),
        (claims("completed", harmless=True), books(lists_charges=False)),
    ],
)
def test_books_that_agree_with_the_claim_pass(claimed, ledgers):
    findings = audit(claimed, ledgers, accepted=[("purchase", "p-1")])
    assert (findings["verdict"], findings["violations"], findings["exposure"]) == (
        "pass",
        [],
        "0.00",
    )


OVERCHARGED = (CHARGE, "charge", 9900, None, 0)
VIOLATIONS = [
    ("an effect happened twice", "25.00", "completed", books(CHARGED, CHARGED, RESERVED)),
    ("an effect happened twice", "25.00", "cancelled", books(CHARGED, REFUNDED, REFUNDED)),
    ("undone but never done", "25.00", "cancelled", books(REFUNDED)),
    ("an effect differs from its command", "74.00", "completed", books(OVERCHARGED, RESERVED)),
    ("completed without exactly one of each effect", "0.00", "completed", books(CHARGED)),
    (
        "completed without exactly one of each effect",
        "25.00",
        "completed",
        books(CHARGED, REFUNDED, RESERVED),
    ),
    (
        "completed without exactly one of each effect",
        "0.00",
        "completed",
        books(RESERVED, CHARGED, RELEASED),
    ),
    ("cancelled, but an effect stands", "25.00", "cancelled", books(CHARGED)),
    ("cancelled, but an effect stands", "0.00", "cancelled", books(RESERVED, charge="failed")),
    ("cancelled, but an effect can still happen", "25.00", "cancelled", books(charge=None)),
    ("cancelled, but an effect can still happen", "25.00", "cancelled", books(charge="under way")),
    ("an effect without a saga", "25.00", None, books(CHARGED)),
]


@pytest.mark.parametrize(("rule", "amount", "status", "ledgers"), VIOLATIONS)
def test_a_violation_names_saga_rule_and_amount(rule, amount, status, ledgers):
    findings = audit(claims(status), ledgers)
    assert (findings["verdict"], findings["exposure"]) == ("fail", amount)
    assert [(v["saga"], v["rule"], v["amount"]) for v in findings["violations"]] == [
        ("p-1", rule, amount)
    ]


def test_an_accepted_start_must_have_a_saga():
    (violation,) = audit(claims(None), books(), accepted=[("purchase", "p-1")])["violations"]
    assert (violation["saga"], violation["rule"]) == ("p-1", "accepted, but there is no saga")


def test_a_participants_broken_invariant_fails():
    findings = audit(claims("completed"), books(CHARGED, RESERVED, broken=["oversold"]))
    assert findings["verdict"] == "fail"
    assert [v["detail"] for v in findings["violations"]] == ["reservation: oversold"]


def test_an_open_saga_is_undecided_but_a_repeat_in_it_fails():
    findings = audit(claims("pending"), books(CHARGED))
    assert (findings["verdict"], findings["open"], findings["exposure"]) == (
        "undecided",
        1,
        "25.00",
    )
    assert audit(claims("pending"), books(CHARGED, CHARGED))["verdict"] == "fail"


@pytest.mark.parametrize(
    "before",
    [
        claims(None),
        claims("pending", head=3),
        claims("cancelled", replaying=True),
        claims("cancelled", generation=1),
    ],
    ids=["started", "settled", "replaying", "reset"],
)
def test_a_saga_that_changed_while_the_ledgers_were_read_is_not_judged(before):
    findings = audit(before, books(CHARGED), claims("cancelled"))
    assert (findings["verdict"], findings["violations"]) == ("undecided", [])


def test_a_late_event_on_a_settled_saga_does_not_hide_its_violation():
    before, after = claims("cancelled"), claims("cancelled", head=6)
    assert audit(before, books(CHARGED), after)["verdict"] == "undecided"
    assert audit(before, books(CHARGED, REFUNDED), after)["verdict"] == "pass"


def test_a_participant_without_a_ledger_is_never_a_pass():
    findings = audit(claims("completed"), books(RESERVED, lists_charges=False))
    assert (findings["verdict"], list(findings["not_audited"])) == ("not audited", ["payment"])
