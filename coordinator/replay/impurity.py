"""Notices a handler that reads the clock or draws a random number, even to no visible effect.

`datetime.now` is a method of a C type and cannot be patched, so this uses the profiling hook, which
sees every call of a C function. It makes handlers several times slower.
"""

import os
import random
import sys
import sysconfig
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from types import FrameType
from typing import Any

from ..core.decide import decide
from .report import Finding

_CLOCK = Finding("clock", "reads the clock; use ctx.now")
_RANDOM = Finding("random", "draws a random value; use ctx.new_id, or seed a random.Random with it")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
# A log line's timestamp, and whatever a module does when it is first imported, decide nothing.
_HARMLESS_CALLERS = ("logging", "importlib")


@contextmanager
def watching(*, is_workflow: bool = False) -> Iterator[list[Finding]]:
    """Collects a finding for each place where the code under `decide` makes an impure call."""
    findings: list[Finding] = []

    def on_call(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call" and (impurity := _impurity_of(function)) and (place := _blame(frame)):
            detail = impurity.detail.replace("ctx.", "flow.") if is_workflow else impurity.detail
            finding = Finding(impurity.kind, f"{place} {detail}")
            if finding not in findings:
                findings.append(finding)

    previous = sys.getprofile()
    sys.setprofile(on_call)
    try:
        yield findings
    finally:
        sys.setprofile(previous)


def _impurity_of(function: Any) -> Finding | None:
    owner = getattr(function, "__self__", None)
    if function is time.time or function is time.time_ns:
        return _CLOCK
    if isinstance(owner, type) and issubclass(owner, date):
        return _CLOCK if function.__name__ in ("now", "utcnow", "today") else None
    # Only the module's shared generator counts: one that the handler seeds itself is repeatable.
    is_shared_generator = owner is random.random.__self__  # type: ignore[attr-defined]
    return _RANDOM if function is os.urandom or is_shared_generator else None


def _blame(frame: FrameType | None) -> str | None:
    """The innermost caller outside the standard library, or None if the call is harmless."""
    place = None
    while frame and frame.f_code is not decide.__code__:
        code = frame.f_code
        if frame.f_globals.get("__name__", "").partition(".")[0] in _HARMLESS_CALLERS:
            return None
        is_standard = code.co_filename.startswith((_STANDARD_LIBRARY, "<frozen"))
        if not place and (not is_standard or "site-packages" in code.co_filename):
            place = f"{code.co_name} ({code.co_filename}, line {frame.f_lineno})"
        frame = frame.f_back
    return place if frame else None
