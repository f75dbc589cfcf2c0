"""Runs the user's code that belongs to no message: the setup, and what follows a commit."""

import asyncio
import logging
from collections.abc import Sequence

from ...shared.errors import SagalabError
from ...shared.settings import Settings
from .. import orm
from ..api.participant import Participant
from ..orm.loan import AfterCommit
from ..protocol.records import Transaction
from ..storage.base import ParticipantStore, StoreUnavailable, TransactionRefused

log = logging.getLogger("sagalab.participant")


async def set_up(participant: Participant, store: ParticipantStore, settings: Settings) -> None:
    """An ORM is tried even if there is no setup, so that a mismatch shows at the start."""

    def work(transaction: Transaction) -> Sequence[AfterCommit]:
        transaction.lock(["#setup"])  # Processes that start together take turns.
        with orm.lend(participant, transaction.tx) as loan:
            if participant.set_up:
                participant.set_up(loan.tx, settings)
            return loan.finish()

    if not (participant.set_up or participant.orm):
        return
    try:
        await after_commit(await store.transaction(work))
    except (StoreUnavailable, TransactionRefused) as error:
        raise SagalabError(f"the setup of {participant.name} failed: {error}") from None
    if participant.orm == "django":
        # Its models rely on them. Not sooner, since its migrations cannot run while they are on.
        await store.enforce_foreign_keys()


async def after_commit(hooks: Sequence[AfterCommit]) -> None:
    for hook in hooks:
        try:
            await asyncio.to_thread(hook)
        except Exception:
            log.exception("an on_commit function has failed, and is not run again")
