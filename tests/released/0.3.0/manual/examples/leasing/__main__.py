"""Starts the broker, the coordinator, the participants and gunicorn, until Ctrl-C."""

import os
import signal
import socket
import subprocess
import sys
from argparse import ArgumentParser
from contextlib import suppress
from pathlib import Path
from secrets import token_hex

SAGALAB = [sys.executable, "-P", "-m", "sagalab.lab"]
GUNICORN = [sys.executable, "-P", "-m", "gunicorn", "--workers=2", "--threads=4", "--preload"]


def main() -> int:
    parser = ArgumentParser("python -m leasing", description=__doc__)
    parser.add_argument("--port", type=int, default=8000, help="the site's port; 0 is a free one")
    try:
        listener = socket.create_server(("127.0.0.1", parser.parse_args().port))
    except (OSError, OverflowError) as error:
        parser.error(f"cannot listen on that port: {error}")
    site, examples = f"http://127.0.0.1:{listener.getsockname()[1]}", Path(__file__).parent.parent
    os.environ |= {
        "DJANGO_SETTINGS_MODULE": "leasing.settings",
        "LEASING_SITE": site,
        "LEASING_WEBHOOK_SECRET": token_hex(),
        "SAGALAB_APP_DIR": str(examples),
    }

    # Being told to stop must stop the lab too, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if code := subprocess.call([*SAGALAB, "up", "--detach", "--app", "leasing.sagas:app"]):
        return code
    serve = [
        f"--bind=fd://{listener.fileno()}",
        f"--pythonpath={examples}",
        "--log-level=warning",
        "--no-control-socket",
    ]
    web = subprocess.Popen(
        [*GUNICORN, *serve, "django.core.wsgi:get_wsgi_application()"],
        pass_fds=[listener.fileno()],
    )
    try:
        with suppress(KeyboardInterrupt):
            print(f"Site: {site}", flush=True)
            return web.wait()
        return 0
    finally:
        web.terminate()
        web.wait()
        subprocess.run([*SAGALAB, "down"], check=True)


if __name__ == "__main__":
    sys.exit(main())
