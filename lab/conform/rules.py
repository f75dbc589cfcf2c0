"""The rules of the protocol. Each one's docstring is its wording in the report."""

from typing import Any

from ...shared.wire.envelope import Envelope
from ...shared.wire.messages import OPERATION_REJECTED
from .trial import Broken, Trial


async def command(trial: Trial) -> None:
    """A command is carried out and answered, with its ids and its trace."""
    await trial.succeed()
    await trial.expect_effects(trial.operation.name)


async def repeat(trial: Trial) -> None:
    """A repeated command gets the same outcome, and has no second effect."""
    first = await trial.succeed()
    reordered = dict(reversed(trial.data.items()))
    trial.expect_same(await trial.command(reordered), first, "the repeat")
    await trial.expect_effects(trial.operation.name)


async def other_data(trial: Trial) -> None:
    """The same operation id with other data is rejected, and changes nothing."""
    first = await trial.succeed()
    trial.expect(await trial.command(_altered(trial.data)), OPERATION_REJECTED, "the other data")
    trial.expect_same(await trial.command(), first, "the first data, sent again,")
    await trial.expect_effects(trial.operation.name)


async def inquiry(trial: Trial) -> None:
    """An inquiry after the command gets its outcome."""
    first = await trial.succeed()
    trial.expect_same(await trial.inquire(), first, "the inquiry")


async def fence(trial: Trial) -> None:
    """An inquiry before the command says "failed", and fences the command off."""
    failed = trial.operation.failed.message_type
    trial.expect(await trial.inquire(), failed, "the inquiry")
    trial.expect(await trial.command(), failed, "there is no fence: the command after the inquiry")
    await trial.expect_effects()
    trial.may_stand = False


async def abandonment(trial: Trial) -> None:
    """An inquiry that abandons a command gets one outcome, which its effects bear out."""
    outcome = await trial.abandon()
    trial.expect_same(await trial.inquire(), outcome, "the next inquiry")
    trial.expect_same(await trial.command(), outcome, "the command, repeated")
    if outcome.type == trial.operation.failed.message_type:
        await trial.expect_effects()
        trial.may_stand = False
    else:
        trial.expect(outcome, trial.operation.succeeded.message_type, "the inquiry")
        await trial.expect_effects(trial.operation.name)


async def forgotten_fence(trial: Trial) -> None:
    """A fence still holds after `sagalab.forget`."""
    failed = trial.operation.failed.message_type
    trial.expect(await trial.inquire(), failed, "the inquiry")
    await trial.forget()
    trial.expect(await trial.command(), failed, "the fence is gone: the command that came late")
    await trial.expect_effects()
    trial.may_stand = False


async def unknown_command(trial: Trial) -> None:
    """A command that it does not know is rejected, which is not an outcome."""
    trial.expect(await trial.nonsense(), OPERATION_REJECTED, "the unknown command")


async def early_compensation(trial: Trial) -> None:
    """A compensation before its action is confirmed, and fences the action off."""
    failed = trial.operation.failed.message_type
    if not _says_nothing_to_undo(await trial.undo("the early compensation")):
        trial.remark = (
            "It does not say `nothing_to_undo`, so a saga cannot notice an action that it forgets."
        )
    trial.expect(await trial.command(), failed, "there is no fence: the action that came late")
    await trial.expect_effects()


async def repeated_compensation(trial: Trial) -> None:
    """A compensation is confirmed each time and takes effect once; the action stays undone."""
    first = await trial.succeed()
    for what in ("the compensation", "the repeated compensation"):
        if _says_nothing_to_undo(await trial.undo(what)):
            raise Broken(f"{what} was answered with `nothing_to_undo`, though the action succeeded")
    for what, ask in (("the command, repeated", trial.command), ("the inquiry", trial.inquire)):
        if not trial.says_undone(reply := await ask()):
            trial.expect_same(reply, first, f"{what} after its compensation")
            trial.remark = (
                "It reports an undone action as a success, so a saga that has lost its history "
                "can go on with it."
            )
    await trial.expect_effects(trial.operation.name, trial.operation.undo)
    if await trial.fences_undo():
        raise Broken("an inquiry about the compensation says that it is fenced, though it has run")


async def compensation_fence(trial: Trial) -> None:
    """If it says that a compensation is fenced, it holds to that. This one is optional."""
    # Before the action, because an effect whose compensation is fenced would stand for good.
    if not await trial.fences_undo():
        trial.remark = "It does not fence, so a compensation made by hand can happen twice."
        return
    await trial.expect_undo_fenced()
    failed = trial.operation.failed.message_type
    trial.expect(await trial.command(), failed, "there is no fence: the action that came late")
    await trial.expect_effects()
    trial.may_stand = False


async def forgotten_action(trial: Trial) -> None:
    """After `sagalab.forget`, an action neither runs again nor is said to have failed."""
    first = await trial.succeed()
    await trial.undo("the compensation")  # Afterwards it could no longer be undone.
    await trial.forget()
    await trial.expect_still_succeeded(first)
    await trial.expect_effects(trial.operation.name, trial.operation.undo)
    trial.may_stand = False


RULES = (command, repeat, other_data, inquiry, fence, forgotten_fence, abandonment, unknown_command)
UNDO_RULES = (early_compensation, repeated_compensation, compensation_fence, forgotten_action)


def _says_nothing_to_undo(confirmation: Envelope) -> bool:
    return confirmation.data.get("nothing_to_undo") is True


def _altered(data: dict[str, Any]) -> dict[str, Any]:
    for key, value in data.items():
        if type(value) in (int, float):
            return data | {key: value + 1}
        if isinstance(value, str):
            return data | {key: f"{value}x"}
    return data | {"other": True}
