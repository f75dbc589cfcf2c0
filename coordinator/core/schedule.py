"""`Schedule`, as an app declares it. schedule_saga.py explains how one runs."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, datetime
from typing import get_args
from zoneinfo import ZoneInfo

from ...shared.callables import is_async, takes
from ...shared.errors import DefinitionError, SagalabError, parsed
from ...shared.values import check_id, check_name
from ...shared.wire.data import to_data
from ...shared.wire.envelope import DATA_BYTES_MAX
from ...shared.wire.messages import Message
from .cron import check_cron
from .reading import read_message
from .saga import Saga
from .schedule_saga import CATCH_UP_MAX, Declare, Overlap, Prepared, Timetable


@dataclass(frozen=True)
class Schedule:
    """Starts one saga for each time at which `cron` is due in `zone`. List it in the app.

    `request` gets that time, in the zone, and returns the starting message. After an outage, the
    oldest `catch_up` times are started. With `overlap="skip"`, a time that comes while the last
    run is still open starts nothing.
    """

    name: str
    saga: type[Saga]
    _: KW_ONLY
    cron: str
    request: Callable[[datetime], Message]
    zone: str = "UTC"
    overlap: Overlap = "allow"
    catch_up: int = 100

    def __post_init__(self) -> None:
        def check(is_met: object, mistake: str) -> None:
            if not is_met:
                raise DefinitionError(f"schedule {self.name}: {mistake}")

        parsed("schedule", check_name, str(self.name), DefinitionError)
        is_saga = isinstance(self.saga, type) and issubclass(self.saga, Saga)
        check(is_saga and hasattr(self.saga, "definition"), f"{self.saga!r} is no saga class")
        check(
            not self.saga.definition.started_through,
            f"{self.saga.definition.type} is started through a service, which a schedule cannot do",
        )
        parsed(
            f"schedule {self.name}",
            lambda cron: check_cron(cron, self.zone),
            self.cron,
            DefinitionError,
        )
        check(
            callable(self.request) and not is_async(self.request) and takes(self.request, 1),
            "`request` must be a plain function of the due time, as in `lambda due: Run(...)`",
        )
        check(
            self.overlap in get_args(Overlap),
            f'`overlap` must be "allow" or "skip", not {self.overlap!r}',
        )
        check(
            type(self.catch_up) is int and 1 <= self.catch_up <= CATCH_UP_MAX,
            f"`catch_up` must be a whole number from 1 to {CATCH_UP_MAX:,}",
        )

    @property
    def declaration(self) -> Declare:
        timetable = Timetable(
            cron=self.cron, zone=self.zone, overlap=self.overlap, catch_up=self.catch_up
        )
        return Declare(timetable=timetable)

    def prepare(self, due_s: int) -> Prepared:
        """Call `request`. It raises for a start that its saga type could not even read."""
        message = self.request(datetime.fromtimestamp(due_s, ZoneInfo(self.zone)))
        definition = self.saga.definition
        handler = isinstance(message, Message) and definition.handlers.get(message.message_type)
        if not (handler and handler.starts):
            starters = " or ".join(one.model.__name__ for one in definition.starters)
            raise SagalabError(f"it must return a {starters}, not {message!r:.200}")
        data = to_data(message)
        event = read_message(handler, data).event
        saga_id = str(getattr(event, handler.by)) if handler.by else run_id(self.name, due_s)
        prepared = Prepared(due=due_s, id=check_id(saga_id), type=message.message_type, data=data)
        if (size := len(prepared.model_dump_json().encode())) > DATA_BYTES_MAX:
            raise SagalabError(f"its message is {size:,} bytes; the limit is {DATA_BYTES_MAX:,}")
        return prepared


def run_id(name: str, due_s: int) -> str:
    """In UTC, since a local time can come twice and a schedule can change its zone."""
    return f"{name}-{datetime.fromtimestamp(due_s, UTC):%Y-%m-%dT%H:%M:%SZ}"


def with_scheduled(sagas: Sequence[type[Saga]], schedules: Sequence[Schedule]) -> list[type[Saga]]:
    """These sagas, and those that only a schedule names."""
    names = [schedule.name for schedule in schedules]
    if len(set(names)) < len(names):
        raise SagalabError(f"two schedules have the name {max(names, key=names.count)!r}")
    found = list(sagas)
    for schedule in schedules:
        if all(one.definition.type != schedule.saga.definition.type for one in found):
            found.append(schedule.saga)
    return found
