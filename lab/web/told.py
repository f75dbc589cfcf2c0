"""What the operator is told about an action."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ...coordinator import Receipt
from ...shared import SagalabError


class Told(NamedTuple):
    said: str
    # The heading for an action that was taken and has not had its whole effect, such as "Queued".
    short_of: str = ""


def refuse_if_rejected(receipt: Receipt) -> None:
    if receipt.verdict == "rejected":
        raise SagalabError(f"{receipt.id} rejected it: {receipt.note}")


def told_of(receipts: Sequence[Receipt]) -> Told:
    return _told_of_batch(receipts) if receipts[1:] else _told_of_one(receipts[0])


def _told_of_one(receipt: Receipt) -> Told:
    refuse_if_rejected(receipt)
    if receipt.verdict in ("queued", "orphan"):
        return Told(f"{receipt.id}: queued, not applied yet ({receipt.note})", "Queued")
    if receipt.verdict == "duplicate":
        return Told(f"{receipt.id} had it already, and is {receipt.status}", "Nothing new")
    if receipt.accepted and not receipt.read:
        said = f"{receipt.id} has it in its inbox. It counts only if the workflow asks for it later"
        return Told(said, "Not read yet")
    return Told(f"{receipt.id}: {receipt.verdict}, now {receipt.status}")


def _told_of_batch(receipts: Sequence[Receipt]) -> Told:
    verdicts = Counter(str(receipt.verdict) for receipt in receipts)
    words = {"duplicate": "had been started already"}
    counts = ", ".join(f"{n:,} {words.get(verdict, verdict)}" for verdict, n in verdicts.items())
    said = f"{receipts[0].id} to {receipts[-1].id}: {counts}"
    if verdicts["rejected"]:
        said += f": {next(one.note for one in receipts if one.verdict == 'rejected')}"
        if verdicts["rejected"] == len(receipts):
            raise SagalabError(said)
        return Told(said, "Partly done")
    if verdicts.keys() & {"queued", "orphan"}:
        return Told(said, "Queued")
    return Told(said, "Nothing new" if verdicts["duplicate"] == len(receipts) else "")
