"""Where a process begins: the `sagalab` command, a lab's child, or a simulated run."""

import atexit
import gc
import socket
import sys
from pathlib import Path

from .processes import CHILD, FORK_SERVER, SIMULATION, fork_server

# Imports and batches allocate in bursts and make few cycles, so the default of 700 wastes time.
_GC_THRESHOLD = 50_000
_STARTS_LABS = ("bench", "chaos", "demo", "run", "shrink", "sweep", "up")


def main() -> None:
    gc.set_threshold(_GC_THRESHOLD)
    # Without this, the garbage collector would visit every object again at exit.
    atexit.register(gc.freeze)
    first = sys.argv[1] if sys.argv[1:] else None
    if first == FORK_SERVER or first in _STARTS_LABS:
        from . import cli  # This imports all that a forked process needs.

        # Each forked process goes on from here, with arguments of its own.
        if first == FORK_SERVER:
            fork_server.serve_forks(socket.socket(fileno=int(sys.argv[2])))
        else:
            fork_server.keep_a_copy()
    if sys.argv[1:2] == [CHILD]:
        from .serve.serving import serve_as_child

        serve_as_child(sys.argv[2], sys.argv[3:])
    elif sys.argv[1:2] == [SIMULATION]:
        from .simulation.playing import carry_out

        carry_out(Path(sys.argv[2]))
    else:
        from . import cli

        cli.main()


if __name__ == "__main__":
    main()
