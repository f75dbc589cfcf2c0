"""Reads `KEY=VALUE,VALUE,...`, and puts such a value into a scenario."""

import re
import tomllib
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple, Self

from ...shared.errors import SagalabError
from ...shared.input_limits import TOO_DEEP, check_limits
from ...shared.values import Json
from ..scenarios.scenario import Scenario

_EXAMPLE = "timing.timeout=100ms,500ms,2s"
_PART = r'"[^"]+"|[^."\[\]\s]+'
_KEY = re.compile(rf"({_PART})(\.({_PART})|\[[0-9]+\])*")
_LISTS = ("start", "cancel", "send", "fault")


class Value(NamedTuple):
    typed: str
    parsed: Any


class Variation(NamedTuple):
    """A key of a scenario, and the values to try for it."""

    key: str
    values: list[Value]

    @classmethod
    def parse(cls, text: str) -> Self:
        key, has_values, listed = (part.strip() for part in text.partition("="))
        if not (has_values and _KEY.fullmatch(key)):
            raise SagalabError(f"--vary takes a key and its values, as in {_EXAMPLE}, not {text!r}")
        try:
            return cls(key, _values(listed))
        except RecursionError:
            raise SagalabError(f"--vary {key}: {TOO_DEEP}") from None
        except ValueError as error:
            raise SagalabError(f"--vary {key}: {error}") from None

    @property
    def path(self) -> list[str]:
        table, *below = (part.strip('"') for part in re.findall(_PART, self.key))
        # [timing] has no tables in it, and its keys may have dots, as "transfer.timeout" does.
        is_timing = table.lower() == "timing" and below
        return [table.lower(), *([".".join(below)] if is_timing else below)]


def _values(listed: str) -> list[Value]:
    """Each is read as TOML, or else is text. A comma within quotes or brackets separates none."""
    values, pending = [], list[str]()
    for piece in listed.split(","):
        typed = ",".join([*pending, piece]).strip()
        if not typed:
            raise ValueError(f"a value is missing; write them as in {_EXAMPLE}")
        if re.fullmatch(r"0[0-9]+(\.[0-9]*)?", typed):
            raise ValueError(
                f"{typed} looks like the end of a number; write numbers with no commas in them, "
                "and text in quotes"
            )
        parsed: Any = None if typed[0] in "\"'[{" else typed
        with suppress(tomllib.TOMLDecodeError):
            # The brackets keep a # from being read as the start of a comment.
            (parsed,) = tomllib.loads(f"value = [{typed}]")["value"]
        check_limits(parsed)
        if parsed is None:
            pending.append(piece)
        else:
            values.append(Value(typed, parsed))
            pending = []
    if pending:
        raise ValueError(f"{','.join(pending)} is not a TOML string, array or table")
    return values


def locate(table: Json, variation: Variation) -> list[str | int]:
    """The keys and indexes that lead to its place in a scenario's table, which may lack it."""
    place: list[str | int] = []
    inner: Any = table
    for part in variation.path:
        where = ".".join(str(step + 1) if isinstance(step, int) else step for step in place)
        if isinstance(inner, list) and not part.isdecimal():
            if len(inner) != 1:
                raise SagalabError(_which_one(where, len(inner), f".{part}"))
            place, inner = [*place, 0], inner[0]
        if isinstance(inner, list):
            if not (part.isdecimal() and 1 <= int(part) <= len(inner)):
                raise SagalabError(_which_one(where, len(inner)))
            place, inner = [*place, int(part) - 1], inner[int(part) - 1]
        elif isinstance(inner, dict):
            same = (key for key in inner if key.lower() == part.lower())
            key = part if part in inner else next(same, part)
            place, inner = [*place, key], inner.get(key, [] if not place and key in _LISTS else {})
        else:
            raise SagalabError(f"{where} is a single value, so it has no {part!r}")
    return place


def _which_one(where: str, count: int, rest: str = "") -> str:
    if not count:
        return f"the scenario has no {where}"
    choices = f"{where}.1{rest}" + (f" to {where}.{count}{rest}" if count > 1 else "")
    return f"the scenario has {count} of {where}, which count from 1: write {choices}"


def varied(scenario: Scenario, changes: list[tuple[list[str | int], Any]]) -> Scenario:
    """The scenario with each value at its place, checked as its file would be."""
    table = scenario.as_table()
    for (*above, last), value in changes:
        inner: Any = table
        for step in above:
            inner = inner.setdefault(step, {}) if isinstance(inner, dict) else inner[step]
        inner[last] = deepcopy(value)
    return scenario.with_table(table)
