"""Credentials and TLS for the broker, and what to tell a user who cannot connect."""

import re
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import nats.errors

from ..errors import SagalabError, describe
from ..settings import Settings

_JWT = re.compile(rb"BEGIN NATS USER JWT-*\n\S+\n")
_SEED = re.compile(rb"BEGIN USER NKEY SEED-*\n[A-Z2-7]{58}\n")
_HOW_TO_ENCODE = "in a user or password, write / as %2F, # as %23, ? as %3F and a comma as %2C"


def server_urls(settings: Settings) -> list[str]:
    if not settings.nats_url:
        raise SagalabError("no broker: give --nats-url, or start a lab with `sagalab up`")
    urls = [url.strip() for url in settings.nats_url.split(",")]
    if "@" in settings.nats_url and not all(map(_is_well_formed, urls)):
        # The URL is not repeated, since there is no telling which part of it is the password.
        raise SagalabError(
            f"nats_url must look like nats://USER:PASSWORD@HOST:PORT; {_HOW_TO_ENCODE}"
        )
    return urls


def _is_well_formed(url: str) -> bool:
    try:
        parts = urlsplit(url if "://" in url else f"nats://{url}")
        return parts.port != 0 and "@" not in parts.path + parts.query + parts.fragment
    except ValueError:
        return False


def access_options(settings: Settings) -> dict[str, Any]:
    """The arguments for nats-py's `connect`, from files that have been checked."""
    options: dict[str, Any] = {"tls_handshake_first": settings.tls_handshake_first}
    for path in (settings.nats_creds, settings.tls_ca, settings.tls_cert, settings.tls_key):
        if path and not path.is_file():
            raise SagalabError(f"cannot reach the broker: there is no file {path}")
    if settings.nats_token:
        options["token"] = settings.nats_token.get_secret_value()
    if settings.nats_creds:
        _check_credentials(settings.nats_creds)
        options["user_credentials"] = str(settings.nats_creds)
    if settings.tls_ca or settings.tls_cert:
        options["tls"] = _tls_context(settings)
    return options


def _check_credentials(path: Path) -> None:
    """nats-py fails with a TypeError on a file without a seed, and hangs on one without a JWT."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise SagalabError(f"nats_creds: cannot read {path}: {error.strerror}") from None
    if not (_JWT.search(content) and _SEED.search(content)):
        raise SagalabError(
            f"nats_creds: {path} is not a NATS credentials file: it must hold a user JWT and an "
            "NKEY seed with Unix line endings, as `nsc generate creds` writes them"
        )


def _tls_context(settings: Settings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.tls_ca)
    except OSError as error:
        raise SagalabError(
            f"tls_ca: cannot read a PEM certificate from {settings.tls_ca}: {error.strerror}"
        ) from None
    if settings.tls_cert:
        try:
            context.load_cert_chain(settings.tls_cert, settings.tls_key)
        except OSError as error:
            raise SagalabError(
                f"tls_cert and tls_key: cannot read a PEM certificate from {settings.tls_cert} "
                f"and its key from {settings.tls_key}: {error.strerror}"
            ) from None
    return context


def is_refused_login(error: BaseException) -> bool:
    return "authorization violation" in str(error).lower()


def unreachable(urls: list[str], error: BaseException, settings: Settings) -> SagalabError:
    # A URL without an @, beside one that has it, may be the first half of a password with a comma.
    shown = [url for url in urls if "@" in url] or urls
    where = ", ".join(re.sub(r"^(\w+://)?.*@", r"\1", url) for url in shown)
    return SagalabError(f"cannot reach the broker at {where}: {_cause(error, settings)}")


def _cause(error: BaseException, settings: Settings) -> str:
    if is_refused_login(error):
        return (
            "it refuses the login (Authorization Violation); "
            "check nats_token, nats_creds, or the user and password in nats_url"
        )
    if isinstance(error, nats.errors.SecureConnWantedError):
        return "TLS was asked for, but the broker offers none; no credentials were sent"
    if isinstance(error, ssl.SSLCertVerificationError):
        return describe(error)
    if settings.tls_handshake_first and isinstance(error, ssl.SSLError | TimeoutError):
        return f"{describe(error)}; tls_handshake_first needs a broker with `handshake_first`"
    if isinstance(error, TimeoutError):
        return "it does not answer; if it has `handshake_first` set, give --tls-handshake-first"
    return describe(error)
