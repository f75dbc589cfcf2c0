"""Resolutions: from a form or flags, or from a CSV file as spreadsheets save one."""

import csv
import io
import re
from collections.abc import Collection
from json import JSONDecodeError
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from ...coordinator import Resolve
from ...shared.errors import SagalabError, explain, parsed
from ...shared.input_limits import parse_json
from ...shared.values import check_id
from ..histories.calls import key_named
from ..reading.view import SagaDetails

FILE_BYTES_MAX = 10_000_000
_ID_HEADINGS = ("id", "saga", "saga id", "saga_id")


class Resolution(NamedTuple):
    saga_id: str
    saga_type: str | None
    message: Resolve

    def spelled(self, steps: Collection[str]) -> Resolve:
        """The message with its step as the saga has it, since spreadsheets capitalise words."""
        typed = self.message.step
        alike = [typed] if typed in steps else [s for s in steps if s.lower() == typed.lower()]
        return self.message.model_copy(update={"step": alike[0] if alike else typed})


def step_named(saga: SagaDetails, name: str) -> str | None:
    """The step that a resolution is about, which it names by its key or by its compensation."""
    name = key_named(saga, name)
    undone = (key for key, step in saga["steps"].items() if step["undo"] == name)
    return name if name in saga["steps"] else next(undone, None)


def correctable(saga: SagaDetails) -> dict[str, str]:
    """The rulings that no participant has yet answered, by the finding that would correct each."""
    opposite = {"succeeded": "failed", "failed": "succeeded"}
    return {
        f"{key} {opposite[progress['outcome']]}": f"{key} {progress['ruling']}"
        for key, progress in saga["progress"].items()
        if progress.get("attested") and not progress.get("disputed")
    }


def resolution_of(fields: dict[str, Any]) -> Resolution:
    """From `id`, `step`, `outcome` and `evidence`, and maybe `type`, `result` and `by`."""
    given = {key: value for key, value in fields.items() if value}
    if missing := [key for key in ("id", "step", "outcome", "evidence") if key not in given]:
        raise SagalabError(f"{', '.join(missing)} must be given")
    given |= {key: given[key].lower() for key in ("outcome", "type") if key in given}
    if "result" in given:
        try:
            given["result"] = parse_json(given["result"])
        except JSONDecodeError as error:
            raise SagalabError(f"result is not JSON: {error}") from None
        except ValueError as error:
            raise SagalabError(f"result: {error}") from None
    saga_id = parsed("", check_id, given["id"])
    try:
        return Resolution(saga_id, given.get("type"), Resolve.model_validate(given))
    except ValidationError as error:
        raise SagalabError(explain(error)) from None


def read_resolutions(path: Path, defaults: dict[str, Any]) -> list[Resolution]:
    """`defaults` fill the columns that the file lacks. One bad row refuses the whole file."""
    if (size := path.stat().st_size) > FILE_BYTES_MAX:
        raise SagalabError(f"{path} is {size:,} bytes; the limit is 10 MB")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SagalabError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from None
    try:
        return _read_rows(path, text, defaults)
    except csv.Error as error:
        raise SagalabError(f"{path} is not valid CSV: {error}") from None


def _read_rows(path: Path, text: str, defaults: dict[str, Any]) -> list[Resolution]:
    headings, rows = _find_table(path, text)
    for key in ("step", "outcome", "evidence"):
        if key not in headings and not defaults.get(key):
            raise SagalabError(f"{path} has no column {key}: add one, or give --{key} for all rows")
    resolutions = []
    for line, cells in rows:
        try:
            if any(cells[len(headings) :]):
                raise SagalabError("it has more cells than the heading row; put the text in quotes")
            fields = {key: cell for key, cell in zip(headings, cells, strict=False) if cell}
            resolutions.append(resolution_of(defaults | fields))
        except SagalabError as error:
            raise SagalabError(f"{path}, line {line}: {error}") from None
    if not resolutions:
        raise SagalabError(f"{path} has no rows below its headings")
    return resolutions


def _find_table(path: Path, text: str) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """Find the heading row: the first with an `id` cell.

    The separator is the one that splits that row into the most cells.
    """
    tables = []
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        for index, (_, cells) in enumerate(rows):
            headings = ["id" if cell.lower() in _ID_HEADINGS else cell.lower() for cell in cells]
            if "id" in headings:
                below = [row for row in rows[index + 1 :] if any(row[1]) and row[1] != cells]
                tables.append((headings, below, separator))
                break
    if not tables:
        raise SagalabError(f"{path} has no heading row: it needs id, step, outcome and evidence")
    headings, below, separator = max(tables, key=lambda table: len(table[0]))
    _check_quotes(path, text, separator)
    if repeated := {heading for heading in headings if heading and headings.count(heading) > 1}:
        raise SagalabError(f"{path} has two columns for {min(repeated)}")
    return headings, below


def _check_quotes(path: Path, text: str, separator: str) -> None:
    """A quote that is never closed would swallow the rows below it."""
    lines = io.StringIO(re.sub(r'" +', '"', text))  # Spaces after a closing quote do no harm.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for _ in reader:
            line = reader.line_num + 1
    except csv.Error:
        problem = 'a quote is not closed; inside quotes, write a quote as ""'
        raise SagalabError(f"{path}, line {line}: {problem}") from None
