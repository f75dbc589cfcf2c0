"""What an operator does to a running lab. The command line and the inspector both use these."""

import asyncio
import getpass
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..coordinator import Cancel, Receipt, Retry, Saga
from ..shared import Message, SagalabError
from ..shared.faults.injector import REFRESH_S
from ..shared.faults.rules import Armed, Rule
from ..shared.process import together
from .status import holder_status
from .view import LabView, NoSuchSaga
from .vocabulary import Vocabulary

IN_FLIGHT = 200

# A saga's type and id, and what to tell it.
Telling = tuple[str, str, Message]


def id_prefix(saga_type: str) -> str:
    return "p" if saga_type == "purchase" else saga_type


async def new_ids(view: LabView, saga_type: str, count: int) -> list[str]:
    """Numbered in a lab, whose directory keeps the count; unique by chance anywhere else."""
    prefix = id_prefix(saga_type)
    if not view.manifest:
        return [f"{prefix}-{secrets.token_hex(8)}" for _ in range(count)]
    ids: list[str] = []
    while wanted := count - len(ids):
        first = view.directory.take_numbers(saga_type, wanted)
        candidates = [f"{prefix}-{number}" for number in range(first, first + wanted)]
        taken = await view.ask_saga(saga_type, "sagas", ids=candidates)  # Someone chose it by hand.
        taken_ids = {saga["id"] for saga in taken["sagas"]}
        ids += [saga_id for saga_id in candidates if saga_id not in taken_ids]
    return ids


async def start_sagas(
    view: LabView,
    saga: type[Saga],
    starts: Iterable[tuple[Message, str]],
    *,
    rate: float | None = None,
    timeout_s: float | None = 10.0,
    on_receipt: Callable[[Receipt], object] = lambda receipt: None,
) -> list[Receipt]:
    """Start each (event, id), and note those accepted for the audit."""
    saga_type, client = view.saga_type(saga.definition.type), view.client
    numbered, began = enumerate(starts), time.monotonic()
    receipts: dict[int, Receipt] = {}

    async def lane() -> None:
        for number, (event, saga_id) in numbered:
            if rate:
                await asyncio.sleep(began + number / rate - time.monotonic())
            receipt = await client.start(saga, event, id=saga_id, timeout_s=timeout_s)
            receipts[number] = receipt
            if receipt.accepted and view.manifest:
                view.directory.note_accepted(saga_type, [saga_id])
            on_receipt(receipt)

    await together(*(lane() for _ in range(IN_FLIGHT)))
    return [receipts[number] for number in sorted(receipts)]


async def cancel(view: LabView, saga_id: str, saga_type: str | None, reason: str = "") -> Receipt:
    saga_type = await type_of(view, saga_id, saga_type)
    return await view.client.send(saga_type, saga_id, Cancel(reason=reason))


async def type_of(view: LabView, saga_id: str, saga_type: str | None) -> str:
    """A saga whose start is still queued in a named type's log can be told things too."""
    try:
        return str((await view.find(saga_id, saga_type))["type"])
    except NoSuchSaga:
        if saga_type and (await holder_status(view.client.broker, saga_type))["lag"]:
            return saga_type
        raise


async def tell(view: LabView, tellings: Sequence[Telling], *, dry_run: bool) -> list[Receipt]:
    """Receipts in the same order. What goes to one saga goes in order."""
    client = view.client
    receipts: dict[int, Receipt] = {}
    groups: dict[object, list[int]] = defaultdict(list)
    for index, (saga_type, saga_id, _) in enumerate(tellings):
        groups[saga_type, saga_id].append(index)
    pending = iter(groups.values())

    async def lane() -> None:
        for indexes in pending:
            if dry_run:
                saga_type, messages = tellings[indexes[0]][0], [tellings[i][1:] for i in indexes]
                receipts.update(
                    zip(indexes, await client.rehearse(saga_type, messages), strict=True)
                )
            else:
                for index in indexes:
                    receipts[index] = await client.send(*tellings[index])

    await together(*(lane() for _ in range(IN_FLIGHT // 10 if dry_run else IN_FLIGHT)))
    return [receipts[index] for index in range(len(tellings))]


async def retry(view: LabView, sagas: Sequence[dict[str, Any]], *, dry_run: bool) -> list[Receipt]:
    message = Retry(by=getpass.getuser())
    return await tell(view, [(s["type"], s["id"], message) for s in sagas], dry_run=dry_run)


async def add_fault(view: LabView, rule: Rule) -> Armed:
    manifest, processes = view.manifest, list(view.directory.processes())
    if manifest and not view.directory.is_up:
        raise SagalabError(f"no lab is up in {view.directory.path}: start one with `sagalab up`")
    if rule.is_timed and not manifest:
        raise SagalabError(f"only a lab's supervisor can {rule.do} a process; use `sagalab up`")
    if (
        manifest
        and not manifest.own_broker
        and (rule.process == "broker" or rule.do == "partition")
    ):
        raise SagalabError(f"{rule.do} {rule.process} needs the lab's own broker")
    checked = Vocabulary(view.app, view.saga_types, processes or view.participants).check(rule)
    with view.board().editing() as plan:
        plan.numbers_used += 1
        plan.rules.append(Armed(number=plan.numbers_used, rule=checked, since=time.time()))
    await _take_effect()
    return plan.rules[-1]


async def release_faults(
    view: LabView, numbers: Sequence[int] = (), *, clear: bool = False
) -> list[Armed]:
    """Free what these rules, or all, are holding. With `clear` they also stop firing."""
    with view.board().editing() as plan:
        for number in set(numbers) - {armed.number for armed in plan.rules}:
            raise SagalabError(f"there is no fault {number}; `sagalab fault list` shows them")
        chosen = [armed for armed in plan.rules if not numbers or armed.number in numbers]
        for armed in chosen:
            armed.releases += 1
        if clear:
            plan.rules = [armed for armed in plan.rules if armed not in chosen]
    await _take_effect()
    return chosen


async def _take_effect() -> None:
    """Processes reread a plan this old, so what the user does next meets the change."""
    await asyncio.sleep(REFRESH_S)
