import sqlite3

import pytest

from sagalab.services import LedgerView
from sagalab.services.bank import OPENING_CENTS, money_is_conserved, open_accounts
from sagalab.services.bank.accounts import MIGRATIONS, ConcurrentAppend, append, load
from sagalab.shared import Settings
from sagalab.shared.contracts.transfer import CreditConfirmed, DebitConfirmed

DEBIT = DebitConfirmed(account="alice", amount_cents=5)


@pytest.fixture
def tx():
    connection = sqlite3.connect(":memory:")
    connection.executescript(MIGRATIONS[0])
    open_accounts(connection, Settings())
    yield connection
    connection.close()


def test_an_account_is_rebuilt_from_its_events_with_or_without_a_snapshot(tx):
    for number in range(120):
        append(tx, load(tx, "alice"), DEBIT, f"transfer/t-{number}/debit")
    from_snapshot = load(tx, "alice")
    assert tx.execute("DELETE FROM snapshots").rowcount == 1
    assert from_snapshot == load(tx, "alice")
    assert (from_snapshot.version, from_snapshot.balance_cents) == (121, OPENING_CENTS - 600)


def test_an_append_to_a_version_that_has_moved_on_is_refused(tx):
    stale = load(tx, "alice")
    append(tx, stale, DEBIT, "transfer/t-1/debit")
    with pytest.raises(ConcurrentAppend):
        append(tx, stale, DEBIT, "transfer/t-2/debit")


def test_money_from_nowhere_breaks_the_books(tx):
    view = LedgerView(tx, Settings())
    append(tx, load(tx, "alice"), DEBIT, "transfer/t-1/debit")
    assert list(money_is_conserved(view)) == []
    append(
        tx, load(tx, "bob"), CreditConfirmed(account="bob", amount_cents=8), "transfer/t-1/credit"
    )
    assert list(money_is_conserved(view)) == ["transfer/t-1 has paid out 3 cents more than it took"]
