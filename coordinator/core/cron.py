"""The times at which a cron line is due in a zone, as seconds since 1970."""

from collections.abc import Iterator
from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

_FIELDS = "minute, hour, day of the month, month and day of the week"


def check_cron(cron: str, zone: str) -> None:
    """Raises `ValueError`, with the cause."""
    try:
        ZoneInfo(zone)
    except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        raise ValueError(f'there is no zone {zone!r}; give one such as "Europe/Berlin"') from None
    if not isinstance(cron, str) or len(cron.split()) != 5:
        raise ValueError(f"the cron line {cron!r} must have five fields: {_FIELDS}")
    try:
        first = next(times_after(cron, zone, 0), None)
    except CronSimError as error:
        cause = str(error).lower()
        raise ValueError(f"the cron line {cron!r} is invalid or never due: {cause}") from None
    if first is None:
        raise ValueError(f"the cron line {cron!r} is never due")


def times_after(cron: str, zone: str, after_s: int) -> Iterator[int]:
    """A line that names its hours is due once at a local time that is missing or repeated.

    One whose hour is `*` follows the real hours, of which a day may have 23 or 25.
    """
    minute, hour, *days = cron.split()
    if hour != "*":
        # cronsim would follow the real hours for any line whose minute or hour begins with a star.
        minute, hour = minute.replace("*", "0-59"), hour.replace("*", "0-23")
    after = datetime.fromtimestamp(after_s, ZoneInfo(zone))
    for due in CronSim(" ".join([minute, hour, *days]), after):
        # From within a repeated hour, it also gives that hour's first pass.
        if (due_s := int(due.timestamp())) > after_s:
            yield due_s
            after_s = due_s
