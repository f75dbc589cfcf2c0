"""What a number of seeds has left untested."""

from collections.abc import Sequence

from ...shared.faults.rules import KEYS, SIMULATED_FAULTS
from ...shared.values import Json


def never_reached(runs: Sequence[Json]) -> dict[str, list[str]]:
    """The commands that no run has sent, and the kinds of fault that have fired in none."""
    impossible = {"contradict", *(() if runs[0].get("simulated") else SIMULATED_FAULTS)}
    fired = {fault["do"] for run in runs for fault in run["faults"] if fault["fired"]}
    return {
        "never_sent": sorted(set.intersection(*(set(run["never_sent"]) for run in runs))),
        "never_fired": sorted(KEYS.keys() - impossible - fired),
    }
