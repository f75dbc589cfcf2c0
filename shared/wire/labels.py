"""Labels: the names and values by which people find a saga, such as its customer's number."""

import re
from collections.abc import Iterable, Mapping

from pydantic_core import from_json, to_json

LABELS_MAX, VALUE_LENGTH_MAX = 16, 200
_NAME = r"[A-Za-z][A-Za-z0-9_.-]{0,62}"

Labels = Mapping[str, str]


def check_labels(labels: object) -> dict[str, str]:
    """Sorted by name. Raises `ValueError`, as the other functions here do."""
    if not isinstance(labels, Mapping):
        raise ValueError(f'labels are a mapping, such as {{"team": "eu"}}, not {labels!r:.100}')
    if len(labels) > LABELS_MAX:
        raise ValueError(f"a saga has at most {LABELS_MAX} labels, not {len(labels):,}")
    for name, value in labels.items():
        if not (isinstance(name, str) and re.fullmatch(_NAME, name)):
            raise ValueError(
                f"{name!r:.100} cannot name a label: use a letter, and then up to 62 letters, "
                "digits, dots, dashes and underscores"
            )
        is_text = isinstance(value, str) and value.isprintable() and value == value.strip()
        if not (is_text and 0 < len(value) <= VALUE_LENGTH_MAX):
            raise ValueError(
                f"the label {name} must be text of 1 to {VALUE_LENGTH_MAX} printable characters, "
                f"with no space at either end, not {value!r:.100}"
            )
    return dict(sorted(labels.items()))


def write_labels(labels: object) -> str | None:
    """As an envelope and a store have them. A CloudEvents attribute cannot be an object."""
    checked = check_labels({} if labels is None else labels)
    return to_json(checked).decode() if checked else None


def read_labels(text: str | None) -> dict[str, str]:
    return check_labels(from_json(text)) if text else {}


def parse_labels(pairs: Iterable[str]) -> dict[str, str]:
    """From NAME=VALUE, as people type them."""
    labels: dict[str, str] = {}
    for pair in pairs:
        name, is_pair, value = (part.strip() for part in pair.partition("="))
        if not is_pair:
            raise ValueError(f"write a label as NAME=VALUE, not {pair!r:.100}")
        if labels.setdefault(name, value) != value:
            raise ValueError(f"the label {name:.100} is given two values")
    return check_labels(labels)
