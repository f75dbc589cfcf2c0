"""A scenario as the parts that shrinking can take out, and the ways to make it smaller."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal, Self

from ...shared.values import Json
from ..audit.checks import FAILED_CHECKS
from ..operating.actions import id_prefix
from .failure import RunFailure

Tables = tuple[Json, ...]
Part = Literal["series", "cancel", "send", "fault"]


@dataclass(frozen=True)
class Case:
    """Every part is a table as it is written in a scenario file."""

    # [purchases], which has no `type`, and then each [[start]].
    series: Tables
    cancel: Tables
    send: Tables
    fault: Tables
    rest: Json

    @classmethod
    def of(cls, scenario: Json) -> Self:
        rest = dict(scenario)
        series = [rest.pop("purchases")] if "purchases" in rest else []
        series += rest.pop("start", [])
        cancel, send, fault = (tuple(rest.pop(key, ())) for key in ("cancel", "send", "fault"))
        return cls(tuple(series), cancel, send, fault, rest)

    def table(self) -> Json:
        starts = [one for one in self.series if "type" in one]
        purchases = {"purchases": self.series[0]} if len(starts) < len(self.series) else {}
        lists = {"start": starts, "cancel": self.cancel, "send": self.send, "fault": self.fault}
        return self.rest | purchases | {key: list(one) for key, one in lists.items() if one}

    @property
    def sagas(self) -> int:
        """A scenario that names no saga starts one purchase."""
        return sum(map(count_of, self.series)) if self.series else 1

    def expecting_only(self, failure: RunFailure) -> Self:
        """Without the expected counts that the failure is not about, which the cuts would break."""
        expect = self.rest.get("expect", {})
        is_count = failure.kind in ("too many", "too few")
        kept = {
            key: value
            for key, value in expect.items()
            if key == "audit"
            or (key, value) in (("open", 0), (FAILED_CHECKS, 0))
            or (is_count and key == failure.subject)
        }
        if is_count and failure.subject in expect.get("statuses", {}):
            kept["statuses"] = {failure.subject: expect["statuses"][failure.subject]}
        return replace(
            self, rest=_without(self.rest, "expect") | ({"expect": kept} if kept else {})
        )

    def expects_a_number_of_sagas(self) -> bool:
        """With fewer sagas, any count but 0 would be missed for no fault's sake."""
        expect = self.rest.get("expect", {})
        counts = _without(expect, "audit", "statuses") | expect.get("statuses", {})
        return any(counts.values())

    def with_plain_processes(self) -> Self:
        """One coordinator, broker and partition. External participants are a part of the app."""
        given = self.rest.get("processes", {})
        kept = {key: given[key] for key in ("external", "sync_each_write") if key in given}
        processes = {"processes": kept} if kept else {}
        return replace(self, rest=_without(self.rest, "processes") | processes)

    def with_plain_simulation(self) -> Self:
        """The usual latencies and limits. `busy_for` stays, since it ends a run that is stuck."""
        busy_for = self.rest.get("simulation", {}).get("busy_for")
        kept = {"simulation": {"busy_for": busy_for}} if busy_for else {}
        return replace(self, rest=_without(self.rest, "simulation") | kept)

    def with_series(self, series: Tables) -> Self:
        """What names a saga that is no longer started goes with it."""
        before, after = _counts_by_prefix(self.series), _counts_by_prefix(series)

        def kept(tables: Tables) -> Tables:
            return tuple(table for table in tables if not is_gone(table.get("saga", "")))

        def is_gone(saga_id: str) -> bool:
            prefix, _, number = saga_id.rpartition("-")
            is_numbered = number.isdecimal() and prefix in before
            return is_numbered and after[prefix] < int(number) <= before[prefix]

        return type(self)(series, kept(self.cancel), kept(self.send), kept(self.fault), self.rest)

    def with_part(self, part: Part, tables: Tables) -> Self:
        changes: Json = {part: tables}
        return self.with_series(tables) if part == "series" else replace(self, **changes)

    def with_count(self, index: int, count: int, *, keeps_duration: bool = False) -> Self:
        """Only the first sagas of a series, at the same rate or spread over the same time."""
        table = self.series[index] | {"count": count}
        if keeps_duration:
            table["rate"] *= count / count_of(self.series[index])
        return self.with_series((*self.series[:index], table, *self.series[index + 1 :]))

    def with_one_saga(self, index: int) -> Self:
        """One saga of a series, which every rule strikes, and strikes at once.

        Whether a rule hits depends on the saga's id, so the first saga alone is seldom hit.
        """
        faults = tuple(_without(rule, "probability", "saga", "at") for rule in self.fault)
        one = _without(self.series[index], "count", "rate", "at")
        return replace(self, fault=faults).with_series((one,))

    def with_certain_rule(self, index: int) -> Self:
        certain = _without(self.fault[index], "probability")
        return replace(self, fault=(*self.fault[:index], certain, *self.fault[index + 1 :]))


def count_of(series: Json) -> int:
    count: int = series.get("count", 1)
    return count


def _counts_by_prefix(series: Tables) -> Counter[str]:
    counts = Counter[str]()
    for one in series:
        counts[id_prefix(one.get("type", "purchase"))] += count_of(one)
    return counts


def _without(table: Json, *keys: str) -> Json:
    return {key: value for key, value in table.items() if key not in keys}
