"""Puts a participant's operations through the rules, and undoes what that did."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from nats.js.errors import NotFoundError

from ...shared import Operation, SagalabError
from ...shared.jetstream.broker import Broker
from ...shared.values import Json
from .caller import calling
from .rules import RULES, UNDO_RULES
from .trial import Broken, Silent, Trial


async def conform(
    broker: Broker, participant: str, examples: dict[Operation[Any, Any], Json], wait_s: float
) -> Json:
    """`examples` has a command's data for each operation. `left` are effects that may stand."""
    for queue in (broker.names.commands(participant), broker.names.inquiries(participant)):
        try:
            await broker.js.stream_info(queue.stream)
        except NotFoundError:
            raise SagalabError(f"there is no stream {queue.stream}: start {participant}") from None
    checks: list[Json] = []
    trials: list[Trial] = []
    async with calling(broker) as caller:
        for operation, data in examples.items():
            for rule in (*RULES, *UNDO_RULES) if operation.undo else RULES:
                trials.append(trial := Trial(caller, operation, data, wait_s))
                broken = await _try(rule, trial)
                checks.append(
                    {
                        "operation": operation.name,
                        "rule": rule.__name__.replace("_", " "),
                        "says": f"{rule.__doc__} {trial.remark}".rstrip(),
                        "holds": not broken,
                        "detail": str(broken or ""),
                    }
                )
                if isinstance(broken, Silent) and rule is RULES[0]:
                    # It does not answer, so every other rule would only time out as well.
                    break
    return {
        "participant": participant,
        "conforms": all(check["holds"] for check in checks),
        "checks": checks,
        "effects_counted": any(trial.has_counted for trial in trials),
        "left": [trial.id for trial in trials if trial.may_stand],
    }


async def _try(rule: Callable[[Trial], Awaitable[None]], trial: Trial) -> Broken | None:
    try:
        await rule(trial)
    except Broken as broken:
        return broken
    finally:
        if trial.may_stand and trial.operation.undo:
            with suppress(Broken):
                await trial.undo("the clean-up")
    return None
