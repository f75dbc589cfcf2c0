"""Reads a message's data into its model, through the declared upgrades if it has an old shape.

A message does not say which version of the code it was written for, and its sender may not have
been deployed yet. So its version is told from its fields.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from pydantic import BaseModel, RootModel, ValidationError

from ...shared.errors import SagalabError, describe
from ...shared.values import Json
from ...shared.wire.data import from_data, plain_data, to_data
from .definition import Handler, MessageUpgrade
from .field_match import FieldMatch, match_fields


class Reading(NamedTuple):
    event: BaseModel
    # The data that `event` was read from. After an upgrade it is not the data that arrived.
    data: Json
    match: FieldMatch
    # The same message as each earlier version read it, if it was upgraded.
    earlier: Sequence[BaseModel] = ()


def read_message(handler: Handler, data: Json) -> Reading:
    """Raises the current model's `ValidationError` if no version's model takes the data."""
    if not handler.upgrades:
        return _read(handler.model, data)
    models = [*(upgrade.was for upgrade in handler.upgrades), handler.model]
    readings: dict[int, Reading] = {}
    for index in reversed(range(len(models))):
        with suppress(ValidationError):
            readings[index] = _read(models[index], data)
    if not readings:
        return _read(handler.model, data)
    # The newest model comes first, so it wins a tie.
    best = min(readings, key=lambda index: _misfit(readings[index].match))
    return _through(handler.upgrades[best:], handler.model, readings[best])


def read_as_oldest(
    upgrades: Sequence[MessageUpgrade], model: type[BaseModel], data: Json
) -> Reading:
    """For data that is known to be of the version that the first of these upgrades is from."""
    return _through(upgrades, model, _read(upgrades[0].was, data))


def _through(
    upgrades: Sequence[MessageUpgrade], model: type[BaseModel], reading: Reading
) -> Reading:
    models = [*(upgrade.was for upgrade in upgrades), model]
    for upgrade, following in zip(upgrades, models[1:], strict=True):
        reading = _upgraded(reading, upgrade, following)
    return reading


def _read(model: type[BaseModel], data: Json) -> Reading:
    event = from_data(model, data)
    return Reading(event, data, match_fields(event, data))


def _misfit(match: FieldMatch) -> tuple[int, bool]:
    return len(match.unknown), bool(match.defaulted)


class _Upgraded(RootModel[Json]):
    pass


def _checked(data: Json) -> Json:
    """Refuse what JSON would change, such as a secret, as for any other message."""
    return to_data(_Upgraded(plain_data(data)))


def _upgraded(old: Reading, upgrade: MessageUpgrade, model: type[BaseModel]) -> Reading:
    blame = f"the upgrade {upgrade.method} of {upgrade.message_type}"
    try:
        new = _read(model, _checked(upgrade.function(to_data(old.event))))
    except Exception as error:
        raise SagalabError(f"{blame} failed: {describe(error)}") from error
    if new.match.loss:
        raise SagalabError(f"{blame} returned data in which {new.match.loss}")
    # What the old model dropped is still dropped, so its match is the one to report.
    return Reading(new.event, new.data, old.match, [*old.earlier, old.event])
