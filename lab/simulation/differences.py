"""Says where the traffic of two runs that should be equal first differs."""

import pickle
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from ...shared.values import Json

_AROUND = 60


def first_difference(ours: Path, theirs: Path) -> Json:
    """Each file holds a pickled list of what `Traffic.tap` got."""
    both = [pickle.loads(path.read_bytes()) for path in (ours, theirs)]
    index = _first_unequal(*both)
    first, second = (b"".join(run[index : index + 1]).decode(errors="replace") for run in both)
    at = _first_unequal(first, second)
    _, _, subject, *_ = (first or second).split(" ", 3)

    def excerpt(entry: str) -> str:
        return " ".join(entry[max(at - _AROUND, 0) : at + _AROUND].split()) or "no message"

    return {
        "message": index + 1,
        "subject": subject,
        "first": excerpt(first),
        "second": excerpt(second),
    }


def _first_unequal(first: Sequence[object], second: Sequence[object]) -> int:
    return next((at for at, (a, b) in enumerate(zip_longest(first, second)) if a != b), 0)
