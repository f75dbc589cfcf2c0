"""The inspector's token, and the ways by which it reaches a browser."""

import html
import secrets
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import urlencode

from ...shared import Settings


def token_for(settings: Settings) -> str:
    """The token that the settings give, or else a new one."""
    given = settings.inspector_token
    return given.get_secret_value() if given else secrets.token_urlsafe(24)


def address_with(token: str, address: str) -> str:
    return f"{address}?{urlencode({'token': token})}"


@contextmanager
def opened_in_browser(address: str) -> Iterator[None]:
    """A browser's command line shows in `ps`, so it gets a private file that leads there."""
    with NamedTemporaryFile("w", prefix="sagalab-", suffix=".html", encoding="utf-8") as page:
        page.write(f'<meta http-equiv="refresh" content="0;url={html.escape(address)}">')
        page.flush()
        threading.Thread(
            target=webbrowser.open, args=[Path(page.name).as_uri()], daemon=True
        ).start()
        yield
