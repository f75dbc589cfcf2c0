"""Starts the broker, the coordinator, the participants and the shop, until Ctrl-C."""

import os
import signal
import socket
import subprocess
import sys
from argparse import ArgumentParser
from contextlib import suppress
from pathlib import Path

import uvicorn

from .shop import shop

SAGALAB = [sys.executable, "-P", "-m", "sagalab.lab"]


def main() -> None:
    parser = ArgumentParser("python -m checkout", description=__doc__)
    parser.add_argument("--port", type=int, default=8000, help="the shop's port; 0 is a free one")
    parser.add_argument("--no-van", action="store_true", help="call the carrier's webhook yourself")
    given = parser.parse_args()
    try:
        listener = socket.create_server(("127.0.0.1", given.port))
    except (OSError, OverflowError) as error:
        parser.error(f"cannot listen on port {given.port}: {error}")
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"

    up = [*SAGALAB, "up", "--detach", "--app", "checkout:app"]
    up += [] if given.no_van else ["--option", f"van={url}/webhooks/carrier"]
    os.environ["SAGALAB_APP_DIR"] = str(Path(__file__).parent.parent)
    # Being told to stop must stop the lab too, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if code := subprocess.call(up):
        sys.exit(code)
    try:
        with suppress(KeyboardInterrupt):
            print(f"Shop: {url}/docs", flush=True)
            uvicorn.Server(uvicorn.Config(shop, log_level="warning")).run([listener])
    finally:
        subprocess.run([*SAGALAB, "down"], check=True)


if __name__ == "__main__":
    main()
