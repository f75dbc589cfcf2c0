"""Limits on the JSON and TOML that people write, so that whatever is read can be written again."""

import json
import sys
from typing import Any

# Well below the 200 levels at which pydantic stops reading JSON, since messages add their own.
NESTING_MAX = 100
TOO_DEEP = f"it is nested more than {NESTING_MAX} levels deep"
# Python refuses to convert a longer number to or from text.
_DIGITS_MAX = sys.int_info.default_max_str_digits
_NUMBER_LIMIT = 10**_DIGITS_MAX
TOO_LONG = f"it has a number of more than {_DIGITS_MAX:,} digits"


def check_limits(document: object) -> None:
    """Raises `ValueError`. It does not recurse, so no depth can exhaust the stack."""
    level = [document]
    for _ in range(NESTING_MAX + 1):
        if any(isinstance(value, int) and abs(value) >= _NUMBER_LIMIT for value in level):
            raise ValueError(TOO_LONG)
        containers = (value for value in level if isinstance(value, dict | list))
        level = [v for c in containers for v in (c.values() if isinstance(c, dict) else c)]
        if not level:
            return
    raise ValueError(TOO_DEEP)


def parse_json(text: str) -> Any:
    """Like `json.loads`, but whatever is wrong with the text is a `ValueError` in plain words."""
    try:
        document = json.loads(text)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    except json.JSONDecodeError:
        raise
    except ValueError:
        raise ValueError(TOO_LONG) from None
    check_limits(document)
    return document
