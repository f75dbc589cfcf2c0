"""Checks that a user's function can be called as we will call it, however it is decorated."""

import inspect
from collections.abc import Callable


def takes(function: Callable[..., object], count: int) -> bool:
    """Whether it can be called with this many positional arguments, and no others.

    A wrapper's own signature counts, since it may supply arguments to the function that it wraps.
    """
    try:
        inspect.signature(function, follow_wrapped=False).bind(*range(count))
    except TypeError:
        return False
    return True


def is_async(function: Callable[..., object]) -> bool:
    """Whether it is an `async def`, a wrapper of one, or an object whose `__call__` is one."""
    forms = function, inspect.unwrap(function), type(function).__call__
    return any(map(inspect.iscoroutinefunction, forms))
