"""Finds the line of a saga's own code that an error came from."""

import re
from pathlib import Path

import pydantic

_FRAME = re.compile(r'^ *File "(.*)", line (\d+), in (.*)$', re.MULTILINE)
_PACKAGE = Path(__file__).parents[2]
_SHIPPED_SAGAS = _PACKAGE / "coordinator" / "sagas"
_LIBRARIES = (
    *(_PACKAGE / name for name in ("coordinator", "shared", "lab/explore")),
    Path(pydantic.__file__).parent,
)


def with_place(error: str, traceback: str) -> str:
    """The traceback is text, since that is how a parked workflow stores it."""
    for file, line, function in reversed(_FRAME.findall(traceback)):
        path = Path(file)
        if path.is_relative_to(_SHIPPED_SAGAS) or not any(map(path.is_relative_to, _LIBRARIES)):
            return f"{error} (in {function}, {file}, line {line})"
    return error
