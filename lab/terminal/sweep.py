"""The figures of a sweep's runs in words, for its table in the terminal and on its page."""

from collections.abc import Iterable

from ...shared.values import Json, format_amount
from ..wording import tallied
from .output import span_of

HEADINGS = (
    "completed",
    "needlessly cancelled",
    "compensations",
    "late",
    "most at risk",
    "longest unknown",
    "settled p50",
    "settled p99",
)


def figures(measures: Json, runs: Iterable[Json] = ()) -> list[list[str]]:
    """The lines of the cell under each of `HEADINGS`.

    A compensation that only other `runs` have made is shown as 0.
    """
    counts = measures["compensations_by_name"]
    names = {*counts, *(name for run in runs for name in run["measures"]["compensations_by_name"])}
    undone = [tallied(counts.get(name, 0), name) for name in sorted(names)]
    unknown = span_of(measures["longest_unknown_s"])
    return [
        [f"{measures['completed']:,}"],
        [f"{measures['needlessly_cancelled']:,}"],
        undone or ["0"],
        [f"{measures['late']:,}"],
        [format_amount(measures["most_at_risk_cents"])],
        [f"over {unknown}" if measures["still_unknown"] else unknown],
        *([_time_to_settle(measures, key)] for key in ("settle_p50_s", "settle_p99_s")),
    ]


def footnotes(runs: list[Json]) -> list[str]:
    notes = ["Needlessly cancelled: by a timeout, though each step sent would have succeeded."]
    if runs[0].get("simulated"):
        notes.append("These runs were simulated, so they show no effect of load.")
    elif medians_s := sorted(filter(None, (run["measures"]["unstruck_p50_s"] for run in runs))):
        spread = " to ".join(dict.fromkeys(map(span_of, (medians_s[0], medians_s[-1]))))
        notes.append(
            f"Commands that no fault struck took a median of {spread}. A busy machine adds to that."
        )
    return notes


def _time_to_settle(measures: Json, key: str) -> str:
    if measures[key] is None:
        return "open" if measures["typical"] else "no sagas"
    return span_of(measures[key])
