"""Who may use the inspector. It can kill processes and settle money, so nobody else may."""

import ipaddress
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import quote, unquote, unquote_plus, urlsplit

from starlette.middleware.base import RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response

_LOOPBACK_NAMES = {"localhost", "127.0.0.1", "::1"}
_COOKIE = "sagalab_token"
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; "
    "style-src 'unsafe-inline'; img-src data:; form-action 'self'; frame-ancestors 'none'; "
    "base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class Guard:
    hosts: frozenset[str]
    token: str

    @classmethod
    def for_address(cls, address: str, names: Iterable[str], token: str) -> "Guard":
        """`address` is the one bound."""
        bound = ipaddress.ip_address(address)
        own = set() if bound.is_unspecified else {address}
        return cls(frozenset({*_LOOPBACK_NAMES, *own, *(name.lower() for name in names)}), token)

    async def __call__(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        response = self._intercept(request) or await call_next(request)
        response.headers.update(_HEADERS)
        return response

    def _intercept(self, request: Request) -> Response | None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if _name_in(host) not in self.hosts:
            return PlainTextResponse("This Host is not the inspector's; see --allow-host.", 403)
        if origin is not None and origin not in (f"http://{host}", f"https://{host}"):
            return PlainTextResponse("Requests from another site are refused.", 403)
        if request.scope["path"] == "/healthz":
            return None
        # A browser sends a cookie to every port of a host, so each inspector needs its own name.
        cookie = f"{_COOKIE}_{_port_in(host)}"
        if (rest := self._query_without_token(request.url.query)) is not None:
            # Moved to a cookie, so that it stays out of the address bar and of copied links.
            # The address is relative, because behind a TLS proxy this request's scheme is not the
            # browser's. With two slashes it would name another host.
            path = quote("/" + request.scope["path"].lstrip("/"))
            response = RedirectResponse(f"{path}?{rest}" if rest else path, 303)
            is_tls = request.headers.get("x-forwarded-proto") == "https"
            token = quote(self.token, safe="")
            response.set_cookie(cookie, token, httponly=True, samesite="lax", secure=is_tls)
            return response
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        given = unquote(request.cookies.get(cookie, "")), bearer
        if any(map(self._accepts, given)):
            return None
        said = (
            "This inspector needs its token. Open the address that it printed when it started, "
            "or add ?token=... to this one, with any # as %23."
        )
        return PlainTextResponse(said, 401, {"WWW-Authenticate": "Bearer"})

    def _query_without_token(self, query: str) -> str | None:
        """None unless the query has the token, either encoded or pasted as it is."""
        before, found, after = f"&{query}".partition("&token=")
        value, _, others = after.partition("&")
        # In a pasted token a + is no space, and an & does not begin the next parameter.
        for text, rest in ((value, others), (after, "")):
            if found and any(map(self._accepts, (text, unquote(text), unquote_plus(text)))):
                return f"{before}&{rest}".strip("&")
        return None

    def _accepts(self, given: str) -> bool:
        return secrets.compare_digest(given.encode(), self.token.encode())


def _port_in(host: str) -> str:
    port = host.rpartition(":")[2]
    return port if port.isascii() and port.isdecimal() else "default"


def _name_in(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname
    except ValueError:
        return None
