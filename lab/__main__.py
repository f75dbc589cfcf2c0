"""Where a process begins: the `sagalab` command, or a lab's coordinator or participant."""

import atexit
import gc
import sys

from .processes import CHILD

# Imports and batches allocate in bursts and make few cycles, so the default of 700 wastes time.
_GC_THRESHOLD = 50_000


def main() -> None:
    gc.set_threshold(_GC_THRESHOLD)
    # Without this, the garbage collector would visit every object again at exit.
    atexit.register(gc.freeze)
    if sys.argv[1:2] == [CHILD]:
        from .serve.serving import serve_as_child

        serve_as_child(sys.argv[2], sys.argv[3:])
    else:
        from . import cli

        cli.main()


if __name__ == "__main__":
    main()
