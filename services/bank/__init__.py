"""The bank: event-sourced accounts. Its events reach sagas in the order it appended them."""

import json
import sqlite3
from collections.abc import Iterator

from ...shared import Settings
from ...shared.contracts.transfer import (
    CREDIT,
    DEBIT,
    REQUEST_TRANSFER,
    CreditConfirmed,
    DebitConfirmed,
    DebitPaidBack,
    Posting,
    TransferFailed,
    TransferRequested,
)
from ...shared.database import select_by_ids
from .. import Call, Effect, LedgerView, Participant, Refused
from .accounts import MIGRATIONS, SIGNS, AccountOpened, append, load

ACCOUNTS = ("alice", "bob", "carol")
OPENING_CENTS = 10_000_00

_COMMANDS = {
    DebitConfirmed.message_type: "debit",
    CreditConfirmed.message_type: "credit",
    DebitPaidBack.message_type: "payback",
}

bank = Participant("bank", sqlite=MIGRATIONS, events=[DebitPaidBack], options=[])


@bank.setup
def open_accounts(tx: sqlite3.Connection, settings: Settings) -> None:
    for name in ACCOUNTS:
        if not (account := load(tx, name)).version:
            append(tx, account, AccountOpened(amount_cents=OPENING_CENTS), None)


@bank.action(REQUEST_TRANSFER)
def request_transfer(request: TransferRequested, call: Call) -> TransferRequested:
    append(call.tx, load(call.tx, f"transfer/{request.transfer_id}"), request, call.operation_id)
    return request


@bank.action(DEBIT)
def debit(posting: Posting, call: Call) -> DebitConfirmed | Refused:
    account = load(call.tx, posting.account)
    if not account.version:
        return Refused(f"there is no account {posting.account}")
    if account.balance_cents < posting.amount_cents:
        return Refused(f"{posting.account} has too little money")
    event = DebitConfirmed(account=posting.account, amount_cents=posting.amount_cents)
    append(call.tx, account, event, call.operation_id)
    return event


@bank.undo(DEBIT)
def payback(posting: Posting, result: DebitConfirmed, call: Call) -> None:
    event = DebitPaidBack(account=posting.account, amount_cents=posting.amount_cents)
    append(call.tx, load(call.tx, posting.account), event, call.operation_id)
    call.emit(event)


@bank.action(CREDIT)
def credit(posting: Posting, call: Call) -> CreditConfirmed | Refused:
    account = load(call.tx, posting.account)
    if not account.version:
        return Refused(f"there is no account {posting.account}")
    event = CreditConfirmed(account=posting.account, amount_cents=posting.amount_cents)
    append(call.tx, account, event, call.operation_id)
    return event


@bank.on_failure
def transfer_failed(reason: str, call: Call) -> None:
    transfer = load(call.tx, f"transfer/{call.saga_id}")
    append(call.tx, transfer, TransferFailed(reason=reason), call.operation_id)


@bank.ledger
def postings(view: LedgerView) -> Iterator[Effect]:
    query = "SELECT operation_id, type, data, time FROM events"
    rows = select_by_ids(view.tx, query, "operation_id", view.operation_ids)
    return (
        Effect(operation_id, _COMMANDS[kind], json.loads(data)["amount_cents"], time=time)
        for operation_id, kind, data, time in rows
        if kind in _COMMANDS
    )


@bank.invariant
def money_is_conserved(view: LedgerView) -> Iterator[str]:
    """What the accounts lack must be exactly the debits that have not arrived anywhere yet."""
    in_transit: dict[str, int] = {}
    for operation_id, kind, data in view.tx.execute("SELECT operation_id, type, data FROM events"):
        if kind in _COMMANDS:
            transfer = operation_id.rpartition("/")[0]
            moved = SIGNS[kind] * json.loads(data)["amount_cents"]
            if left := in_transit.pop(transfer, 0) - moved:
                in_transit[transfer] = left
    for transfer, cents in in_transit.items():
        if cents < 0:
            yield f"{transfer} has paid out {-cents} cents more than it took"
    balances = {name: load(view.tx, name).balance_cents for name in ACCOUNTS}
    for name, cents in balances.items():
        if cents < 0:
            yield f"{name} is overdrawn by {-cents} cents"
    found, opened = sum(balances.values()) + sum(in_transit.values()), len(ACCOUNTS) * OPENING_CENTS
    if found != opened:
        yield f"money is not conserved: {found} cents in accounts and in transit, of {opened}"
