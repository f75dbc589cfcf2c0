"""Combinations of faults that a schedule does not draw, because they are known to end badly."""

from collections.abc import Collection

from ...shared.values import Json
from ..scenarios.scenario import Processes

# What the engine gets wrong at present, since it rebuilds a store by running today's code over
# yesterday's records. Only `--all-faults` draws these.
KNOWN_LIMITS = (
    "a deploy together with a reset, a restored backup, or a lost store or lease",
    "a deploy while the holder is frozen or cut off, and stores are separate",
    "a power cut of the broker while a coordinator has a store of its own",
)


def bearable(faults: list[Json], processes: Processes, *, all_faults: bool) -> list[Json]:
    def has(*kinds: str) -> bool:
        return any(_kind(fault) in kinds for fault in faults)

    def without(kinds: Collection[str]) -> list[Json]:
        return [fault for fault in faults if _kind(fault) not in kinds]

    # No engine could survive the loss of every copy.
    if has("lose-store", "restore"):
        faults = without(("delete snapshots", "lose-tail", "wipe"))
    if not all_faults:
        if has("deploy"):
            faults = without(("reset", "restore", "lose-store", "wipe", "delete lease"))
        if has("deploy") and processes.has_followers:
            faults = [fault for fault in faults if not _cuts_off_holder(fault)]
        if processes.has_followers:
            faults = without(("lose-tail",))
    return faults


def _cuts_off_holder(fault: Json) -> bool:
    is_outage = fault["do"] in ("pause", "partition", "silence")
    return is_outage and fault["process"] in ("coordinator", "broker")


def _kind(fault: Json) -> str:
    if (fault["do"], fault.get("process")) == ("wipe", "coordinator"):
        return "lose-store"
    return f"{fault['do']} {fault.get('bucket', '')}".strip()
