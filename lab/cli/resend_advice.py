"""What to type after an unknown outcome, so that nothing happens twice."""

import shlex
import sys
from collections.abc import Sequence

# Flags whose value can hold a password, which must not be printed.
_SECRET = ("--nats-token", "--database-url")


def how_to_send_again(added: Sequence[str] = ()) -> str:
    """`added` are the flags that make the running command safe to repeat."""
    typed = sys.argv[1:]
    has_secret = any(word.startswith(_SECRET) or ("://" in word and "@" in word) for word in typed)
    if has_secret or not all(word.isprintable() for word in typed):
        extra = f", and add: {shlex.join(added)}" if added else ""
        return f"To send it again safely, repeat this command{extra}"
    return f"To send it again safely, run: {shlex.join(['sagalab', *typed, *added])}"
